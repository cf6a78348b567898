"""`backstay status`, on real jobs."""

import json
import os
import signal

from jobs import BACKSTAY, ENDLESS, backstay, wait_until

import scripts


def status(job):
    return json.loads(job.command("status", "--json"))


def status_once(job, condition):
    return wait_until(lambda: condition(found := status(job)) and found, "such a status")


def phases(found):
    return [rank["phase"] for node in found["nodes"] for rank in node["ranks"]]


def test_it_shows_nodes_and_tiers_and_foretells_what_a_fault_loses(job):
    flags = ["--simulate-nodes=2", "--spares=1", "--local-ckpt-dir=local", "--replica-interval=9"]
    flags += ["--local-ckpt-interval=20", "--persistent-ckpt-interval=40"]
    process = job.start(*flags, steps=ENDLESS)
    job.wait_for("committed", tier="persistent")
    found = status_once(job, lambda s: sum(p in ("computing", "waiting") for p in phases(s)) == 2)
    assert (found["state"], found["live"], found["max_steps"]) == ("training", True, ENDLESS)
    assert [node["pid"] for node in found["nodes"]] == [job.pid_of(node=n) for n in range(2)]
    assert [node["ranks"][0]["pid"] for node in found["nodes"]] == [
        job.pid_of(rank=r) for r in range(2)
    ]
    assert len(found["spares"]) == 1
    assert sum(agent["coordinator"] for agent in found["nodes"] + found["spares"]) == 1
    for tier, step in found["tiers"].items():
        job.wait_for("committed", tier=tier, step=step)
    tiers = list(found["tiers"].values())
    for nearest, risk in enumerate(found["at_risk"].values()):
        assert risk["step"] == max(tiers[nearest:]) == found["step"] - risk["lost_steps"]
    assert "a node is lost" in job.command("status")

    job.command("inject", "coordinator_killed")
    job.wait_for("restored")
    after = status_once(job, lambda s: s["state"] == "training")
    assert after["tiers"]["local"] >= found["tiers"]["local"] and len(after["nodes"]) == 2

    step = job.stop(process)
    found = status(job)
    assert (found["state"], found["step"], found["nodes"]) == ("stopped", step, [])
    assert found["tiers"] == {"memory": None, "replica": None, "local": step, "persistent": step}


def test_a_job_that_lacks_a_node_waits_and_one_that_was_killed_is_not_running(job):
    job.start("--simulate-nodes=2", "--no-replace-nodes", steps=ENDLESS)
    job.wait_for("step", 3)
    os.kill(job.pid_of(node=1), signal.SIGKILL)
    job.wait_for("fault", kind="node_lost")
    found = status_once(job, lambda s: phases(s) == ["parked"])
    assert (found["state"], found["nodes_missing"]) == ("waiting", 1)
    job.kill_everything()
    assert "not running" in job.command("status")


def test_watch_follows_a_scripts_phases_to_its_end(job):
    script = """
    import backstay
    job = backstay.Job(state={"n": 1})
    for step in job.steps(3):
        with job.phase("eval \\x1b"):
            while step == 2 and not os.path.exists("go"):
                time.sleep(0.01)
    """
    process = scripts.start(job, "--cold-start", scripts.write(job, script))
    job.wait_for("step")
    watch = job.launch([BACKSTAY, "status", "runs/job", "--watch", "--json"])
    wait_until(lambda: '"phase":"eval \\u001b"' in watch.output(), "the phase")
    assert "0 eval" in (text := job.command("status")) and "\x1b" not in text
    (job.folder / "go").touch()
    job.finish(process)
    last = json.loads(job.finish(watch).splitlines()[-1])
    assert (last["state"], last["step"]) == ("finished", 3)
    step = job.events("step", step=2)[0]
    assert step["seconds"] < step["phases"]["eval \x1b"]


def test_without_the_secret_it_goes_by_the_log(job):
    job.start(steps=ENDLESS)
    job.wait_for("step", 3)
    (job.persistent / "office" / "secret.pem").unlink()
    found = status(job)
    assert (found["state"], found["live"]) == ("training", False) and found["step"] >= 3
    assert "event log" in found["remark"]


def test_a_folder_that_is_no_jobs_is_refused(tmp_path):
    result = backstay("status", tmp_path)
    assert result.returncode == 2 and "no job's folder" in result.stderr
