import json

import pytest

from benchmarks import phydeme_jobs
from phydeme.jit import cache


@pytest.mark.parametrize(("should_compile", "expected_run_count"), [(False, 1), (True, 2)])
def test_run_is_repeated_only_if_it_compiled_a_kernel(
    tmp_path, monkeypatch, should_compile, expected_run_count
):
    run_arguments = []

    def simulate_run(arguments, *_):
        if should_compile and not run_arguments:
            cache.CacheEntry("new_kernel").save("payload")
        run_arguments.append(arguments)
        return {"cpu": len(run_arguments)}

    for module in cache, phydeme_jobs:
        monkeypatch.setattr(module, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(phydeme_jobs, "_populate_kernel_cache", lambda _: None)
    monkeypatch.setattr(phydeme_jobs, "_run_phydeme", simulate_run)
    cache.CacheEntry("existing_kernel").save("payload")
    (tmp_path / "result").mkdir()
    (tmp_path / "result/summary.json").write_text(json.dumps({"evidence": {"log": -10, "se": 0.1}}))

    record = phydeme_jobs.create_evidence_job(["tree", "data.nex"], 0.25, seed=1).measure_run(tmp_path)

    assert len(run_arguments) == expected_run_count
    assert record == {"cpu": expected_run_count, "evidence": -10, "se": 0.1}
