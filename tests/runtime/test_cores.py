"""The default number of threads."""

import os

import pytest

from headrace.backends import cores
from headrace.runtime.plans import limits_for

V1 = "3:memory:/a\n2:cpu,cpuacct:/docker/1f\n1:cpuset:/\n"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "300000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/pod/app\n", {"pod/cpu.max": "200 100", "pod/app/cpu.max": "800 100"}, 2),
        ("0::/pod/app\n", {"pod/cpu.max": "max 100", "pod/other/cpu.max": "100 100"}, None),
        (V1, v1("cpu,cpuacct/docker/1f", 400000), 4),
        (V1, v1("cpu", 200000), 2),
        (V1, v1("cpu", -1), None),
        ("nonsense", {"cpu.max": ""}, None),
        (None, {}, None),
    ],
)
def test_a_quota_is_read_from_either_version_of_cgroups(tmp_path, cgroup, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": cgroup} if cgroup else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota_cores(str(tmp_path)) == expected


@pytest.mark.parametrize(("affinity", "quota", "expected"), [(8, None, 8), (8, 3, 3), (2, 3, 2)])
def test_the_default_is_the_lesser_of_affinity_and_quota(monkeypatch, affinity, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    monkeypatch.setattr(cores, "quota_cores", lambda: quota)
    assert limits_for(None, None).threads == expected
    assert limits_for(5, None).threads == 5
