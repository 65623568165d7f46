// A double integrator under full thrust, behind its shield.
//
//   npm install && node main.mjs double-integrator.onnx
import { readFile } from "node:fs/promises";
import { InferenceSession, Tensor, env } from "onnxruntime-web";

env.wasm.numThreads = 1;
const shield = await InferenceSession.create(await readFile(process.argv[2]));

// onnxruntime-web cannot read the manifest. `shield inspect FILE --json` prints it, with the time step.
const dt = 0.01;
let [position, speed, furthest, overrides] = [0, 0, 0, 0];
for (let step = 0; step < 1000; step++) {
  const decision = await shield.run({
    observation: new Tensor("float32", [position, speed], [1, 2]),
    action: new Tensor("int64", [1n], [1]),
  });
  overrides += decision.reason.data[0] !== 0;
  position += dt * speed;
  speed += dt * (decision.safe_action.data[0] === 1n ? 1 : -1);
  furthest = Math.max(furthest, position);
}
console.log(`${overrides} overrides, furthest ${furthest.toFixed(4)}`);
