"""Flash and stack of each shipped shield on a Cortex-M4, with the parts of libm that it calls.

python benchmarks/firmware.py    needs arm-none-eabi-gcc and newlib
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from runtime import SHIPPED

CORTEX_M4 = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -std=c99 -O2"
LINK = "-nostartfiles -Wl,--entry=it_filter,--gc-sections --specs=nano.specs -lm -o it.elf"

if __name__ == "__main__":
    for name in SHIPPED:
        with tempfile.TemporaryDirectory() as folder:
            for command in (
                [sys.executable, "-m", "shield", "compile", name, "--out", ".", "--name", "it"],
                f"{CORTEX_M4} -fstack-usage -c it.c".split(),
                f"{CORTEX_M4} it.o {LINK}".split(),
                ["arm-none-eabi-size", "it.elf"],
            ):
                printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
            text, data, bss = map(int, printed.splitlines()[1].split()[:3])
            # Nothing recurses, so the sum of all frames is a bound.
            stack = sum(int(line.split("\t")[1]) for line in Path(folder, "it.su").read_text().splitlines())
        print(json.dumps({"shield": name, "flash": text + data, "stack": stack, "libm_ram": data + bss}), flush=True)
