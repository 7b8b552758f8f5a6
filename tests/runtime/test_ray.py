import subprocess
import sys

import pyarrow.parquet

from iconcap_edge import Captioner

# In a process of its own, so that Ray leaves nothing in this one.
PROGRAM = """
import os, sys, threading, time
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
import psutil, ray
from iconcap_edge.ray import caption_dataset

model, output, *files = sys.argv[1:]

def kill_a_worker():
    while not (os.path.isdir(output) and os.listdir(output)):
        time.sleep(0.01)
    for process in psutil.Process().children(recursive=True):
        if "_Stage" in " ".join(process.cmdline()):
            process.kill()
            return print("killed with", len(os.listdir(output)), "written")

small = {"num_cpus": 4, "object_store_memory": 10**8, "include_dashboard": False}
ray.init(_node_ip_address="127.0.0.1", **small)
threading.Thread(target=kill_a_worker, daemon=True).start()
rows = [{"path": file} for file in files]
images = ray.data.from_items(rows, override_num_blocks=len(files) // 32)
caption_dataset(images, workers=2, model=model, language="de").write_parquet(output)
"""


def test_no_row_is_lost_or_doubled_when_a_worker_is_killed(tiny_bundle, pictures, tmp_path):
    files = [f"{pictures}{'/' * n}{file.name}" for n in range(1, 41) for file in pictures.iterdir()]
    files.append("gone.png")
    command = [sys.executable, "-c", PROGRAM, tiny_bundle.folder, tmp_path / "out", *files]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    written = int(done.stdout.split("killed with")[1].split()[0])
    assert written < len(list((tmp_path / "out").iterdir()))
    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert sorted(row["source"] for row in rows) == sorted(files)
    by_source = {row["source"]: row for row in rows}
    assert by_source["gone.png"]["error"]["code"] == "not_found"
    with Captioner(tiny_bundle.folder, language="de") as captioner:
        expected = captioner.caption(files[0]).to_dict()
    assert by_source[files[0]] == expected | {"token_ids": None, "error": None}
