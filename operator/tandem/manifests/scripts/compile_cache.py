"""Runs an engine with the kernels of an earlier worker. Arguments: the shared folder, the pod's own, the command.

The engine never sees the shared volume: its compilers assume one machine, and some would wait for ever on the lock of a
killed pod. An entry is one archive, written under another name and then renamed. A helper process does all that touches
the volume, so one that is full, read-only or hung costs a compilation and no more.
"""

import hashlib
import json
import os
import platform
import re
import select
import shutil
import signal
import ssl
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PATIENCE = 180
"""Seconds for which a worker waits for its entry."""
SAVE_AFTER = (0, 10, 600)
"""Seconds between looks, once the worker is ready. Some kernels are compiled only when a request needs them."""
MOST_BYTES = 8 << 30
UNUSED_SECONDS = 30 * 86400
WRITING_SECONDS = 60
"""A partial file that has not grown for this long has lost its writer."""
OURS = r"[0-9a-f]{32}(\.zip|\.[0-9a-f]{32}\.part)"
SETTINGS = r"(VLLM|SGL|SGLANG|TLLM|TRTLLM|TORCH\w*|TRITON|FLASH\w*|DG|TILELANG|TVM|CUTE|CUDA|NVCC)_|TANDEM_RANK$"
# Locks, what describes one node, and copies of weights.
PRIVATE = r"(^|/)(lock|[^/]*\.lock|gpu_p2p_access_cache[^/]*)$|^sglang/(ple|model_streamer)/"

Files = dict[str, tuple[int, int]]
"""Each one's size and time of change."""


def say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"compile cache: {message}\n".encode())


def image(earlier_starts: int) -> str:
    """The digest that the kubelet runs, since a tag can be pushed again."""
    env, trust = os.environ, ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    # Discovery lets a worker list pods, but not get one.
    path = f"/api/v1/namespaces/{env['POD_NAMESPACE']}/pods?fieldSelector=metadata.name%3D{env['POD_NAME']}"
    for _ in range(40):
        api = HTTPSConnection(
            env["KUBERNETES_SERVICE_HOST"], int(env["KUBERNETES_SERVICE_PORT"]), timeout=10, context=trust
        )
        api.request("GET", path, headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"})
        for pod in json.load(api.getresponse()).get("items", ()):
            for found in pod["status"].get("containerStatuses", ()):
                this_run = "running" in found["state"] and found["restartCount"] >= earlier_starts
                if found["name"] == "main" and this_run and found["imageID"]:
                    return str(found["imageID"])
        time.sleep(0.5)
    raise LookupError("the API server does not tell this pod's image digest")


def hardware() -> list[str]:
    cpu = re.findall(r"(?m)^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1]
    gpus = ""
    if shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists():
        query = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader"]
        gpus = subprocess.run(query, capture_output=True, check=True, text=True).stdout
    return [platform.machine(), *cpu, gpus]


def models(command: list[str]) -> list[object]:
    """What is in the model folders that the command names. On a claim, the same path may come to hold another model."""
    found: list[object] = []
    for folder in sorted({*re.findall(r'"model":"(/[^"]+)"', " ".join(command)), *command}):
        if folder.startswith("/") and os.access(f"{folder}/config.json", os.R_OK):
            for file in sorted(Path(folder).glob("[!.]*.*")):
                shapes_model = file.suffix == ".py" or file.name.endswith(("config.json", "params.json"))
                content = hashlib.sha256(file.read_bytes()).hexdigest() if shapes_model else ""
                found.append([file.name, file.is_file() and file.stat().st_size, content])
    return found


def key(digest: str, command: list[str]) -> str:
    address = os.environ["DYN_SYSTEM_HOST"]
    words = [word for word in command if word != address and not word.startswith("# tandem/")]
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if re.match(SETTINGS, name) and value != address and name != "CUDA_VISIBLE_DEVICES"
    )
    return hashlib.sha256(json.dumps([digest, hardware(), models(command), words, settings]).encode()).hexdigest()[:32]


def listing(folder: Path) -> Files:
    found = {}
    for file in folder.rglob("*"):
        name = str(file.relative_to(folder))
        with suppress(FileNotFoundError):
            if file.is_file() and not file.is_symlink() and not re.search(PRIVATE, name):
                found[name] = (file.stat().st_size, file.stat().st_mtime_ns)
    return found


def version(entry: Path) -> "tuple[int, int] | None":
    try:
        found = entry.stat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_size


def restore(entry: Path, folder: Path) -> None:
    """Raises for a damaged entry: each file has a checksum."""
    with ZipFile(entry) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ValueError("it is too large")
        for member in archive.infolist():
            file = Path(archive.extract(member, folder))
            file.chmod(member.external_attr >> 16 & 0o755)
            # Ninja builds again unless the times are exact.
            os.utime(file, ns=(int(member.comment),) * 2)
    with suppress(OSError):
        os.utime(entry)


def sweep(shared: Path) -> None:
    for file in shared.iterdir():
        with suppress(OSError):
            unused = time.time() - file.stat().st_mtime
            if re.fullmatch(OURS, file.name) and unused > (UNUSED_SECONDS if file.suffix == ".zip" else 3600):
                file.unlink()


def save(entry: Path, folder: Path, files: Files) -> bool:
    """False if another worker is at it, or if the engine wrote meanwhile, so that a file may have been cut short."""
    if sum(size for size, _ in files.values()) > MOST_BYTES:
        raise ValueError(f"the kernels take more than {MOST_BYTES >> 30} GiB")
    entry.parent.mkdir(exist_ok=True)
    sweep(entry.parent)
    for other in entry.parent.glob(f"{entry.stem}.*.part"):
        with suppress(FileNotFoundError):
            if time.time() - other.stat().st_mtime < WRITING_SECONDS:
                return False
    part = entry.with_suffix(f".{uuid.uuid4().hex}.part")
    try:
        with part.open("xb") as stream:
            with ZipFile(stream, "w") as archive:
                for name, (size, changed) in files.items():
                    member = ZipInfo(name)
                    member.compress_type, member.file_size, member.comment = ZIP_DEFLATED, size, b"%d" % changed
                    member.external_attr = (folder / name).stat().st_mode << 16
                    with (folder / name).open("rb") as source, archive.open(member, "w") as target:
                        shutil.copyfileobj(source, target)
            stream.flush()
            os.fsync(stream.fileno())
        if whole := listing(folder) == files:
            part.replace(entry)
        return whole
    finally:
        with suppress(OSError):
            part.unlink()


def ready() -> bool:
    env = os.environ
    serves = int(env.get("TANDEM_RANK", "0")) < int(env.get("TANDEM_SERVING", "1"))
    host = env["DYN_SYSTEM_HOST"] if serves else env["TANDEM_MEMBER"].format(0)
    try:
        connection = HTTPConnection(host, int(env["DYN_SYSTEM_PORT"]), timeout=5)
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def fetch(entry: Path, own: Path) -> Files:
    """Unpacks the entry beside the engine's folder, which it becomes only if that is done in time."""
    if not entry.exists():
        say(f"no entry {entry.name} yet")
    elif (own / "unproven").exists():
        say(f"the last start from {entry.name} did not become ready, so this one compiles and replaces it")
    else:
        try:
            restore(entry, own / "fetched")
        except Exception as error:
            shutil.rmtree(own / "fetched", ignore_errors=True)
            say(f"{entry.name} cannot be read, and will be replaced: {error}")
        else:
            (own / "unproven").touch()
            say(f"restored {entry.name}")
    return listing(own / "fetched")


def publish(entry: Path, own: Path, seen: "tuple[int, int] | None", held: Files) -> None:
    """Only kernels with which a worker has become ready. Of those who began with the same entry, one replaces it."""
    while not ready():
        time.sleep(1)
    (own / "unproven").unlink(missing_ok=True)
    for pause in SAVE_AFTER:
        time.sleep(pause)
        files = listing(own / "live")
        time.sleep(1)  # A file that is being written grows meanwhile.
        try:
            if files.keys() - held.keys() and version(entry) in (seen, None) and save(entry, own / "live", files):
                seen, held = version(entry), files
                say(f"saved {len(files)} files as {entry.name}")
        except (OSError, ValueError) as error:
            say(f"not saved: {error}")


def assist(shared: Path, own: Path, command: list[str], earlier_starts: int, fetched: int) -> None:
    os.umask(0o002)  # Workers of other users in the volume's group share it.
    entry = shared / f"{key(image(earlier_starts), command)}.zip"
    seen = version(entry)
    held = fetch(entry, own)
    os.write(fetched, b".")
    os.nice(10)
    publish(entry, own, seen, held)


def prepare(shared: Path, own: Path, command: list[str]) -> None:
    for name in ("live", "fetched"):  # A killed engine may have left half a file.
        shutil.rmtree(own / name, ignore_errors=True)
    with (own / "starts").open("ab") as starts:
        earlier_starts = starts.tell()
        starts.write(b".")
    done, fetched = os.pipe()
    if not (helper := os.fork()):
        try:
            assist(shared, own, command, earlier_starts, fetched)
        except Exception as error:
            say(f"not used: {error}")
        finally:
            os._exit(0)
    os.close(fetched)
    if not select.select([done], [], [], PATIENCE)[0]:
        os.kill(helper, signal.SIGKILL)
        say(f"not used: no answer in {PATIENCE} s")
    elif os.read(done, 1) and (own / "fetched").exists():
        (own / "fetched").rename(own / "live")


def main() -> None:
    # Process 1 ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    shared, own, *command = sys.argv[1:]
    try:
        prepare(Path(shared), Path(own), command)
    except OSError as error:
        say(f"not used: {error}")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
