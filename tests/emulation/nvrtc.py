"""NVIDIA's own compiler, which needs neither a GPU nor its driver."""


def compiled(code, architecture):
    """The PTX of a program, once it has compiled all the way to machine code."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    headers = find_nvidia_header_directory("cudart")
    options = f"-arch={architecture}", "-std=c++17", "-ftz=true", f"-I{headers}"
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])

    def fetch(name):
        text = bytearray(getattr(nvrtc, f"nvrtcGet{name}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text

    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, 4, [one.encode() for one in options])
        if failed or not fetch("CUBIN").startswith(b"\x7fELF"):
            raise RuntimeError(fetch("ProgramLog").decode())
        return fetch("PTX").decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)
