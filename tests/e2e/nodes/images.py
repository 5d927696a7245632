"""Container images, made without Docker from this machine's Python.

The operator's image holds the wheel, built afresh. What is large and never changes (the standard library, the
wheel's dependencies, Dynamo) is mounted read-only into every container, which spares each node a minute of unpacking.
"""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import certifi
from uv import find_uv_bin

from tandem.sandbox import tools
from tandem.toolchain.cache import cached
from tests.e2e.nodes.programs import Programs, run
from tests.e2e.paths import ROOT

PAUSE = "localhost/pause:1"
OPERATOR = "localhost/tandem:e2e"
DYNAMO = "localhost/dynamo:e2e"
TRTLLM = "localhost/trtllm:e2e"
"""Real Open MPI around stand-ins for TensorRT-LLM."""
MODEL = "/mnt/model"
NIXL = "/mnt/nixl"
"""For the PYTHONPATH of a pod that needs it."""

_PYTHON = f"python{sysconfig.get_python_version()}"
_SITE = f"lib/{_PYTHON}/site-packages"
_MANYLINUX = r"lib(stdc\+\+|gcc_s|dl|pthread|rt|util|z|resolv)\.so\.\d"

Layer = Mapping[str, Path | bytes | str]
"""By path in the image: a file to copy, its content, or the target of a link."""


def _dockerfile(pattern: str) -> str:
    return re.findall(pattern, (ROOT / "Dockerfile").read_text(), re.MULTILINE)[0]


def _dependencies() -> Path:
    left_out = _dockerfile(r'^ARG LEFT_OUT="(.*)"').split()
    inputs = [(ROOT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]

    def build(path: Path) -> None:
        wanted = ("--requirement", ROOT / "pyproject.toml", "--constraint", ROOT / "constraints.txt")
        _pip("install", path, "--compile-bytecode", *wanted)
        _pip("uninstall", path, *left_out)

    return cached(f"image-{hashlib.sha256(repr((inputs, left_out, _PYTHON)).encode()).hexdigest()[:10]}", build)


def _nixl() -> Path:
    """The release that vLLM's image has."""
    pinned = re.findall(r"(?m)^nixl\S+", (ROOT / "operator/tandem/sandbox/vllm-requirements.txt").read_text())
    return cached("-".join([*pinned, _PYTHON]), lambda path: _pip("install", path, "--no-deps", *pinned))


def _pip(verb: str, target: Path, *args: str | Path) -> None:
    run(find_uv_bin(), "pip", verb, "--python", sys.executable, "--target", target, *args)


def _libraries(*binaries: Path) -> Iterator[tuple[str, Path]]:
    listed = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    for name, path in re.findall(r"^\t(\S+) => (/\S+)", listed, re.MULTILINE):
        yield f"usr/lib/{name}", Path(path)
    for loader in re.findall(r"^\t/(\S+) \(", listed, re.MULTILINE):
        yield loader, Path("/", loader)


def _python(programs: Programs) -> Layer:
    interpreter = Path(sys.executable).resolve()
    modules = [each for each in Path(sysconfig.get_config_var("DESTSHARED")).glob("*.so") if "tkinter" not in each.name]
    common = re.findall(rf"^\t({_MANYLINUX}) \(libc6,\w.* => (\S+)", run("/sbin/ldconfig", "-p"), re.MULTILINE)
    return {
        **dict(_libraries(interpreter, *modules)),
        **{f"usr/lib/{name}": Path(path) for name, _, path in common},
        **{f"bin/{name}": "busybox" for name in ("cat", "env", "ls", "sh", "sleep")},
        "bin/busybox": programs.debian / "busybox",
        "etc/passwd": b"root:x:0:0::/:/bin/sh\ndynamo:x:1000:0::/tmp:/bin/sh\ntandem:x:65532:65532::/tmp:/bin/sh\n",
        "etc/ssl/certs/ca-certificates.crt": Path(certifi.where()),
        "usr/local/bin/python3": interpreter,
        "opt/venv/pyvenv.cfg": b"home = /usr/local/bin\ninclude-system-site-packages = false\n",
        "opt/venv/bin/python3": "/usr/local/bin/python3",
        "opt/venv/bin/python": "python3",
    }


def _wheel(scratch: Path) -> Layer:
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", scratch, ROOT)
    site = scratch / "site"
    _pip("install", site, "--no-deps", "--compile-bytecode", *scratch.glob("*.whl"))
    script = (site / "bin/tandem").read_bytes()
    return {
        **{f"opt/venv/{_SITE}/{file.relative_to(site)}": file for file in site.rglob("*") if file.is_file()},
        f"opt/venv/{_SITE}/dependencies.pth": b"/mnt/operator\n",
        "opt/venv/bin/tandem": b"#!/opt/venv/bin/python3\n" + script[script.index(b"import sys") :],
    }


def _trtllm() -> Layer:
    source = ROOT / "tests/e2e/in_pod/trtllm"
    return {
        "opt/venv/bin/trtllm-llmapi-launch": b"#!/opt/venv/bin/python3\n" + (source / "launcher.py").read_bytes(),
        "opt/stand-in/dynamo/trtllm.py": source / "worker.py",
    }


def _tar(files: Layer) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for folder in sorted({"tmp"} | {str(parent) for name in files for parent in Path(name).parents[:-1]}):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if folder == "tmp" else 0o755
            archive.addfile(entry)
        for name, source in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(source, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, source, b""
            elif isinstance(source, Path):
                # Bytecode is valid only for a source file of the same age.
                entry.mtime, content = int(source.stat().st_mtime), source.read_bytes()
            else:
                content = source
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def build(programs: Programs, folder: Path) -> None:
    """Writes `images.tar`, and in `mounts.json` what each container needs from this machine."""
    dynamo = tools.dynamo()
    # The mount is read-only, so bytecode that is not written now would be compiled at every start.
    run("env", "--unset=PYTHONDONTWRITEBYTECODE", dynamo, "-c", "import dynamo.frontend.main, dynamo.mocker.main")
    mounts = {
        f"/usr/local/lib/{_PYTHON}": sysconfig.get_path("stdlib"),
        "/mnt/operator": _dependencies(),
        "/mnt/dynamo": dynamo.parent.parent / _SITE,
        "/mnt/mpi": programs.mpi[4],
        NIXL: _nixl(),
        MODEL: tools.tokenizer(),
    }
    binds = [
        {"destination": inside, "source": str(outside), "type": "bind", "options": ["rbind", "ro"]}
        for inside, outside in mounts.items()
    ]
    (folder / "mounts.json").write_text(json.dumps(binds))

    files: dict[str, bytes] = {}

    def stored(content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        files[digest] = content
        return digest

    def image(name: str, layers: list[str], **config: object) -> dict[str, object]:
        described = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": ["PATH=/opt/venv/bin:/bin", "PYTHONUNBUFFERED=1"], **config},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}" for layer in layers]},
        }
        return {"Config": stored(json.dumps(described).encode()), "RepoTags": [name], "Layers": layers}

    python = stored(_tar(_python(programs)))
    with_dynamo = [python, stored(_tar({f"opt/venv/{_SITE}": "/mnt/dynamo"}))]
    with_mpi = ["PATH=/opt/venv/bin:/bin:/mnt/mpi/bin", "OPAL_PREFIX=/mnt/mpi", "PYTHONUNBUFFERED=1"]
    manifest = [
        image(PAUSE, [python], Entrypoint=["sleep", "infinity"]),
        image(DYNAMO, with_dynamo, User="1000"),
        image(TRTLLM, [*with_dynamo, stored(_tar(_trtllm()))], User="1000", Env=with_mpi),
        image(
            OPERATOR,
            [python, stored(_tar(_wheel(folder / "wheel")))],
            User=_dockerfile(r"^USER (.*)"),
            Entrypoint=json.loads(_dockerfile(r"^ENTRYPOINT (.*)")),
        ),
    ]
    (folder / "images.tar").write_bytes(_tar({**files, "manifest.json": json.dumps(manifest).encode()}))
    shutil.rmtree(folder / "wheel")
