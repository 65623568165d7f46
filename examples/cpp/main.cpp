// A double integrator under full thrust, behind its shield, with onnxruntime installed under $ORT.
//
//   c++ -std=c++17 main.cpp -I$ORT/include/onnxruntime/core/session -L$ORT/lib -Wl,-rpath,$ORT/lib -lonnxruntime -o example
//   ORT_DISABLE_TELEMETRY=1 ./example double-integrator.onnx
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>

int main(int argc, char **argv) {
    if (argc != 2) {
        std::fprintf(stderr, "Usage: %s double-integrator.onnx\n", argv[0]);
        return 2;
    }
    Ort::Env env;
    env.DisableTelemetryEvents();
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1);  // worker threads would spin
    Ort::Session shield(env, argv[1], options);

    float observation[2];
    int64_t proposed = 1, applied;
    int32_t reason;
    const int64_t shape[] = {1, 2};
    const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
    const char *input_names[] = {"observation", "action"}, *output_names[] = {"safe_action", "reason"};
    Ort::Value inputs[] = {Ort::Value::CreateTensor(cpu, observation, 2, shape, 2),
                           Ort::Value::CreateTensor(cpu, &proposed, 1, shape, 1)};
    Ort::Value outputs[] = {Ort::Value::CreateTensor(cpu, &applied, 1, shape, 1),
                            Ort::Value::CreateTensor(cpu, &reason, 1, shape, 1)};

    const double dt = 0.01;
    double position = 0, speed = 0, furthest = 0;
    int overrides = 0;
    for (int step = 0; step < 1000; step++) {
        observation[0] = static_cast<float>(position);
        observation[1] = static_cast<float>(speed);
        shield.Run(Ort::RunOptions{nullptr}, input_names, inputs, 2, output_names, outputs, 2);
        overrides += reason != 0;
        position += dt * speed;
        speed += dt * (applied == 1 ? 1 : -1);
        furthest = std::max(furthest, position);
    }
    std::printf("%d overrides, furthest %.4f\n", overrides, furthest);
}
