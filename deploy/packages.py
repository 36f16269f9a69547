#!/usr/bin/env python3
"""Packs a `mcplane` that was built for this machine for PyPI and npm, and prints the paths of the three files.

usage: deploy/packages.py BINARY DIR

The wheel holds the binary as its script. On npm the binary is in a package for this platform, and the package `mcplane`
depends on that of each platform and starts the one that was installed. Needs cargo and npm, and on Linux objdump.
"""

import base64
import hashlib
import json
import platform
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
SUMMARY = "A control plane and gateway for MCP servers."
LICENSE = "Apache-2.0"
NPM_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64", "arm64": "arm64"}
NPM_PLATFORMS = ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64"]
# The release workflow builds for this version.
MACOS_TAG = "macosx_11_0"

Files = dict[str, bytes]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def wheel_platform(binary: Path) -> str:
    """On Linux, the tag names the oldest C library that has every symbol which the binary needs."""
    if platform.system() == "Darwin":
        return f"{MACOS_TAG}_{platform.machine()}"
    minors = re.findall(r"\bGLIBC_2\.(\d+)", output_of("objdump", "--private-headers", binary))
    if not minors:
        sys.exit(f"error: {binary} is not linked against glibc")
    return f"manylinux_2_{max(map(int, minors))}_{platform.machine()}"


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def pack_wheel(binary: Path, version: str, licenses: Files, out: Path) -> Path:
    tag = f"py3-none-{wheel_platform(binary)}"
    script = f"mcplane-{version}.data/scripts/mcplane"
    info = f"mcplane-{version}.dist-info"
    metadata = [
        "Metadata-Version: 2.4",
        "Name: mcplane",
        f"Version: {version}",
        f"Summary: {SUMMARY}",
        f"License-Expression: {LICENSE}",
        *(f"License-File: {name}" for name in licenses),
        "Description-Content-Type: text/markdown",
        "",
        (TOP / "README.md").read_text(encoding="utf-8"),
    ]
    files = {
        script: binary.read_bytes(),
        **{f"{info}/licenses/{name}": content for name, content in licenses.items()},
        f"{info}/METADATA": "\n".join(metadata).encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: mcplane\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = "".join(record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    path = out / f"mcplane-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if name == script else 0o644)) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def pack_for_npm(manifest: dict[str, object], program: str, files: Files, path: Path) -> Path:
    """`program` names the one of the files that can be run."""
    manifest = {**manifest, "description": SUMMARY, "license": LICENSE}
    with tempfile.TemporaryDirectory() as staging:
        for name, content in {**files, "package.json": json.dumps(manifest, indent=2).encode()}.items():
            Path(staging, name).write_bytes(content)
        Path(staging, program).chmod(0o755)
        packed = output_of("npm", "pack", staging, "--pack-destination", staging, "--loglevel", "error")
        path.write_bytes(Path(staging, packed.strip()).read_bytes())
    return path


def pack_npm_binary(binary: Path, version: str, licenses: Files, out: Path) -> Path:
    system = platform.system().lower()
    processor = NPM_PROCESSORS[platform.machine()]
    manifest: dict[str, object] = {
        "name": f"@mcplane/{system}-{processor}",
        "version": version,
        "os": [system],
        "cpu": [processor],
        # Yarn would otherwise leave it in an archive, from which nothing can be run.
        "preferUnplugged": True,
    }
    if system == "linux":
        manifest["libc"] = ["glibc"]
    files = {"mcplane": binary.read_bytes(), **licenses}
    return pack_for_npm(manifest, "mcplane", files, out / f"mcplane-npm-{version}-{system}-{processor}.tgz")


def pack_npm_command(version: str, out: Path) -> Path:
    manifest: dict[str, object] = {
        "name": "mcplane",
        "version": version,
        "bin": {"mcplane": "mcplane.mjs"},
        "engines": {"node": ">=18"},
        "optionalDependencies": {f"@mcplane/{name}": version for name in NPM_PLATFORMS},
    }
    files = {
        path.name: path.read_bytes() for path in [TOP / "deploy/npm/mcplane.mjs", TOP / "README.md", TOP / "LICENSE"]
    }
    # npm's own name for the file is that of the packed chart.
    return pack_for_npm(manifest, "mcplane.mjs", files, out / f"mcplane-npm-{version}.tgz")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    needed = ["cargo", "npm"] if platform.system() == "Darwin" else ["cargo", "npm", "objdump"]
    if missing := [program for program in needed if not shutil.which(program)]:
        sys.exit(f"error: not found on PATH: {', '.join(missing)}")
    binary, out = (Path(argument).resolve() for argument in sys.argv[1:])
    version = output_of(binary, "--version").split()[-1]
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        sys.exit(f"error: {version} is not three numbers, and PyPI and npm spell other versions differently")
    licenses = {
        "LICENSE": (TOP / "LICENSE").read_bytes(),
        "THIRD-PARTY-LICENSES": subprocess.check_output(TOP / "deploy/notices.sh"),
    }
    out.mkdir(parents=True, exist_ok=True)
    print(pack_wheel(binary, version, licenses, out))
    print(pack_npm_binary(binary, version, licenses, out))
    print(pack_npm_command(version, out))


if __name__ == "__main__":
    main()
