"""A base image made with debootstrap, for machines that can pull none."""

import os
import shutil
import ssl
import subprocess

BASE = "fedstack-test-base"
_PIP_SETTINGS = ("PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT")


def exists(image):
    return not subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode


def make_base(root):
    """Debian with Python, which reaches packages as this machine does. Needs root."""
    packages = "--include=python3-venv,python3-dev,ca-certificates"
    subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", root], check=True)
    shutil.rmtree(root / "var/cache/apt/archives")
    trusted = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    shutil.copy(trusted, root / "etc/package-ca.crt")
    settings = {name: os.environ[name] for name in _PIP_SETTINGS if name in os.environ} | {
        "PIP_CERT": "/etc/package-ca.crt",
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    }
    changes = [f"--change=ENV {name}={value}" for name, value in settings.items()]
    archive = root.with_suffix(".tar")
    subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
    subprocess.run(["docker", "import", *changes, archive, BASE], check=True)
    archive.unlink()
    shutil.rmtree(root)
