import importlib.util
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from fedstack.crypto import kernel
from fedstack.crypto.paillier import PrivateKey


@pytest.fixture(scope="session")
def key():
    return PrivateKey.generate(2048)


@pytest.fixture(scope="session")
def emulated_ifma(tmp_path_factory):
    """The extension, built with the two IFMA instructions written out in plain C."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("cc"):
        pytest.skip("emulating IFMA needs a C compiler on x86-64 Linux")
    folder, native = tmp_path_factory.mktemp("ifma"), Path(kernel.__file__).with_name("native")
    emulation = Path(__file__).with_name("emulation")
    others = [path for path in native.glob("*.c") if path.name != "ifma.c"]
    for arguments in (
        ["-O1", "-c", "-Wno-psabi", "-I", emulation, native / "ifma.c"],
        ["-shared", "-I", sysconfig.get_path("include"), *others, "ifma.o", "-o", "_native.so"],
    ):
        subprocess.run(["cc", "-fPIC", *arguments], cwd=folder, check=True)
    spec = importlib.util.spec_from_file_location("_native", folder / "_native.so")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["ifma", "avx2", "scalar", "gmpy2"])
def backend(request, monkeypatch):
    """Rings made during the test use each backend in turn."""
    if request.param not in kernel.backends():
        if request.param != "ifma":
            pytest.skip(f"the {request.param} backend is not available")
        monkeypatch.setattr(kernel, "_native", request.getfixturevalue("emulated_ifma"))
    monkeypatch.setattr(kernel, "backend", lambda: request.param)
    return request.param
