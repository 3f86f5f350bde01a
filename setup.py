"""Builds the C kernel. All else is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("fedstack/crypto/native")

setup(
    ext_modules=[
        Extension(
            "fedstack.crypto._native",
            sources=sorted(path.as_posix() for path in NATIVE.glob("*.c")),
            depends=sorted(path.as_posix() for path in NATIVE.glob("*.h")),
            extra_compile_args=["-O3"],
            py_limited_api=True,
            optional=True,  # Without a compiler, gmpy2 does the work.
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
