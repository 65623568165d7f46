/* A double integrator under full thrust, behind its shield.
 *
 *   shield compile double-integrator --out generated
 *   cc -std=c99 -O2 -Igenerated main.c generated/double_integrator.c -lm -o example && ./example
 */
#include <stdio.h>

#include "double_integrator.h"

int main(void) {
    double position = 0, speed = 0, furthest = 0;
    int overrides = 0;
    for (int step = 0; step < 1000; step++) {
        const float observation[DOUBLE_INTEGRATOR_OBSERVATION_SIZE] = {(float)position, (float)speed};
        double_integrator_decision decision = double_integrator_filter(observation, 1);
        overrides += decision.reason != DOUBLE_INTEGRATOR_PASSED;
        position += DOUBLE_INTEGRATOR_DT * speed;
        speed += DOUBLE_INTEGRATOR_DT * (decision.action == 1 ? 1 : -1);
        furthest = position > furthest ? position : furthest;
    }
    printf("%d overrides, furthest %.4f\n", overrides, furthest);
    return 0;
}
