"""Calls the launcher of an exported file on the CPU, as a C program would."""

import re
from types import SimpleNamespace

import numpy as np

from host import build, run_script

INVALID_VALUE, ASSERT = 1, 710
_STREAM = (
    *("failing_step", "status", "steps", "allocations", "frees", "memsets", "launches", "waits"),
    *("is_capturing", "released"),
)


class Exported:
    def __init__(self, prog, folder):
        self.path = folder / "k.cu"
        prog.export(self.path)
        self.text = self.path.read_text("ascii")
        self.functions = re.findall(r'(?m)^extern "C" cudaError_t (\w+)', self.text)

    def __call__(self, *args, misalign=0, failing_step=0, is_capturing=False):
        """Arrays are updated in place, and ints are int64_t. Gives what was done on the stream."""
        arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
        buffers = {key: (misalign, array.tobytes()) for key, array in arrays.items()}
        stream = np.zeros(len(_STREAM), "int64")
        stream[0], stream[_STREAM.index("is_capturing")] = failing_step, is_capturing
        buffers |= {"stream": (0, stream.tobytes()), "message": (0, bytes(200))}
        pointers = [id(arg) for arg in args if id(arg) in arrays]
        values = [np.array(arg or 0) for arg in args if id(arg) not in arrays]

        launch, *check = self.functions
        # The script passes pointers first, and the launcher takes its stream last.
        entry = f"""
            Stream* stream = *(Stream**)args[0];
            void* own[] = {{{"".join(f"args[{n + 2}], " for n in range(len(args)))}args[0]}};
            stream->status = host::call({launch}, own)"""
        if check:
            entry += f""";
            const char* message = "";
            if (!stream->status) stream->status = {check[0]}(&message, stream);
            strncpy(*(char**)args[1], message, 199);
            if ({check[0]}(nullptr, stream)) abort()"""
        call = 0, 0, 0, 0, ["stream", "message", *pointers], values
        after = run_script(build(self.text, (entry,)), buffers, [call])
        for key, array in arrays.items():
            array[...] = np.frombuffer(after[key], array.dtype).reshape(array.shape)
        done = dict(zip(_STREAM, np.frombuffer(after["stream"], "int64").tolist(), strict=True))
        assert done["allocations"] == done["frees"]
        return SimpleNamespace(**done, message=after["message"].rstrip(b"\0").decode())
