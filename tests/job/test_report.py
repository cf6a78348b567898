"""`backstay report`, on logs whose every second is known and on real jobs."""

import json
import random

import pytest
from jobs import ENDLESS, backstay
from logs import MARKUP, Log, eventful, report
from pytest import approx


def check(log):
    found = report(log.write())
    assert found["wall_seconds"] == approx(log.time - log.began)
    spent = {cause: seconds for cause, seconds in found["seconds"].items() if seconds > 1e-4}
    assert spent == approx(dict(+log.seconds), abs=1e-3)
    return found


def test_every_second_has_its_cause_and_every_incident_its_cost(tmp_path):
    found = check(eventful(tmp_path))
    assert (found["state"], found["step"]) == ("finished", 100)
    assert found["goodput"] == approx(200 / found["wall_seconds"])
    fields = ("kind", "step", "node", "rank", "host", "sources", "redone_steps", "cost_seconds")
    assert [[each[name] for name in fields] for each in found["incidents"]] == [
        ["rank_killed", 40, 1, 3, "h1", ["memory"], 0, 36],
        ["node_lost", 51, 1, None, "h1", ["memory", "replica"], 6, 48],
        ["stop", 65, None, None, None, ["local"], 0, 330],
    ]
    assert found["hosts"] == [{"host": "h1", "incidents": 2, "cost_seconds": 84}]


@pytest.mark.parametrize("seed", range(20))
def test_any_history_is_split_as_it_was_made(tmp_path, seed):
    chance = random.Random(seed)
    log = Log(tmp_path)
    log.launch()
    for _ in range(30):
        log.train(chance.randint(1, 9), stall=chance.random(), evaluation=chance.choice([0, 7]))
        back = chance.randint(0, min(log.step, 12))
        what = chance.choice(["fault", "fault", "stop", "crash"])
        if what == "fault":
            log.fault(back, ["local"], 2 * chance.random(), kind="rank_hung", node=0, rank=0)
            continue
        if what == "stop":
            log.end("stopped")
        else:
            log.step -= back
        log.spend("not_running", chance.choice([0.5, 86400]))
        log.launch(sources=["persistent"])
    log.train(log.highest - log.step + 1)
    log.end("finished")
    assert len(check(log)["incidents"]) == 30


def test_steps_that_are_rolled_back_or_never_made_up_are_not_training(tmp_path):
    log = Log(tmp_path)
    log.launch()
    log.train(30)
    log.say("rolled_back", step=10, skipped_steps=5)
    log.say("restored", step=10, sources=["persistent"])
    log.step = 10
    log.train(8, seconds=3)
    log.fault(3, ["replica"], kind="nan")
    log.say("failed", reason="giving up")
    found = report(log.write())
    assert found["seconds"]["training"] == 10 * 2 + 5 * 3
    assert [(e["kind"], e["seconds"]["redone_steps"]) for e in found["incidents"][:1]] == [
        ("rollback", 40)
    ]
    assert "failed at step 15: giving up" in backstay("report", tmp_path).stdout


def test_a_failover_is_detection_and_blames_the_host_that_went(tmp_path):
    log = Log(tmp_path)
    log.launch()
    log.train(5)
    log.spend("redone_steps", 1)
    log.spend("detection", 6)
    log.say("coordinator_started", pid=2, host="h1", launched=log.began)
    log.say("node_started", node=0, pid=9, host="successor")
    log.say("fault", kind="node_lost", reason="went", node=0, unseen_seconds=6)
    log.spend("recovery", 3)
    log.say("restored", step=5, sources=["replica"], seconds=9)
    log.train(1)
    assert [host["host"] for host in check(log)["hosts"]] == ["h0"]


def test_one_cause_is_one_incident_and_a_slow_rank_stops_nothing(tmp_path):
    log = Log(tmp_path)
    log.launch()
    log.train(5)
    log.say("fault", kind="rank_slow", reason="is slow", node=0, rank=0, host="h0")
    log.train(5)
    log.say("fault", kind="link_lost", reason="lost a peer", node=0, rank=0, unseen_seconds=0)
    log.fault(0, ["memory"], 0, 0, kind="rank_killed", node=1, rank=1)
    log.train(5)
    incidents = check(log)["incidents"]
    assert [(e["kind"], e["host"], e["cost_seconds"]) for e in incidents] == [
        ("rank_slow", "h0", 0),
        ("rank_killed", "h1", 30),
    ]


def test_a_log_of_only_the_basic_fields_is_split_too(tmp_path):
    log = Log(tmp_path)
    for back, sources in [(None, None), (2, ["memory"]), (4, ["persistent"])]:
        if back == 2:
            log.say("fault_injected", kind="rank_hung")
            log.spend("detection", 8)
            log.say("fault", kind="rank_hung", reason="stopped")
            log.spend("recovery", 3)
        else:
            log.spend("not_running", 500 if back else 0)
            log.say("node_started", node=0, pid=1)
            log.spend("start_up", 4)
        if back:
            log.step -= back
            log.say("restored", step=log.step, sources=sources)
        log.train(10)
    check(log)


@pytest.mark.parametrize(
    ("spoil", "unreadable"),
    [
        (lambda text: text + text[:40], 1),
        (lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").rstrip(), 0),
        (lambda text: text.replace(b"\n", b'\n\0\0\xff\n[1]\n{"time":"x","event":"step"}\n', 1), 3),
        (lambda text: text + b'{"time":1,"event":"of_a_later_version"}\n', 0),
    ],
)
def test_damage_to_the_log_changes_nothing_else(tmp_path, spoil, unreadable):
    log = eventful(tmp_path)
    clean = report(log.write())
    log.path.write_bytes(spoil(log.path.read_bytes()))
    assert report(tmp_path) == clean | {"unreadable_lines": unreadable}


def test_events_in_any_order_and_with_any_numbers_still_sum_up(tmp_path):
    chance = random.Random(1)
    log = eventful(tmp_path)
    for odd in [-1, 1e308, None, "3", 2**63]:
        log.say("step", step=7, seconds=odd, loss=odd, phases={"eval": odd})
        log.say("restored", step=odd, sources=odd, seconds=odd)
    log.say("resized", nodes=1)
    log.say("rolled_back", step=3)
    log.say("failed", reason="")
    events = [json.loads(line) for line in log.lines]
    for _ in range(40):
        picked = [e for e in events if e["event"] != "committed" and chance.random() < 0.2]
        picked += chance.choices([e for e in events if "loss" not in e and "tier" not in e], k=20)
        chance.shuffle(picked)
        log.lines = [
            json.dumps(e | {"time": log.began + at + chance.uniform(-2, 2)})
            for at, e in enumerate(picked)
        ]
        assert 0 <= report(log.write())["goodput"] <= 1
        assert backstay("report", tmp_path, "--html", tmp_path / "page").returncode == 0


def test_names_and_reasons_stay_text(tmp_path):
    folder = eventful(tmp_path / "<b>job", MARKUP, MARKUP).write()
    result = backstay("report", folder, "--html", tmp_path / "page.html")
    assert "<script>" in result.stdout and "\x1b" not in result.stdout
    page = (tmp_path / "page.html").read_text()
    assert not any(markup in page for markup in ["<script", "<img", "<b>job", "\x1b"])
    assert report(folder)["incidents"][0]["reason"] == MARKUP


def test_bad_input_is_refused_and_loses_nothing(tmp_path):
    log = eventful(tmp_path / "job")
    before = (log.write() / "events.jsonl").read_text()
    (tmp_path / "novel").write_text("It was\na dark night\n")
    for arguments, cause in [
        ([tmp_path], "no job's folder"),
        ([tmp_path / "novel"], "no event log"),
        ([log.folder, "--html", log.path], "would write over"),
        ([log.folder, "--html", tmp_path / "no" / "page.html"], "No such file"),
    ]:
        result = backstay("report", *arguments)
        assert result.returncode == 2 and cause in result.stderr
    assert log.path.read_text() == before
    assert report(Log(tmp_path / "new").write())["wall_seconds"] == 0


def test_a_real_job_through_faults_a_failover_a_crash_and_a_requeue(job):
    flags = ["--simulate-nodes=2", "--replica-interval=7", "--persistent-ckpt-interval=10"]
    flags += ["--inject=rank_killed@step=12,rank=1", "--inject=coordinator_killed@step=26"]
    job.start(*flags, steps=ENDLESS)
    job.wait_for("restored", 2)
    job.wait_for("committed", len(job.committed("persistent")) + 1, tier="persistent")
    job.kill_everything()
    again = job.start(*flags, steps=ENDLESS)
    job.wait_for("restored", 3)
    last = job.stop(again) + 200
    job.run(*flags, steps=last)

    found = report(job.folder / "runs" / "job")
    kinds = [each["kind"] for each in found["incidents"]]
    assert kinds == ["rank_killed", "node_lost", "restart", "stop"]
    assert [(e["restored_step"], e["sources"]) for e in found["incidents"]] == job.restores()
    assert found["incidents"][0]["rank"] == 1 and len(found["hosts"]) >= 1
    began, ended = job.events("coordinator_started")[0], job.events("finished")[0]
    assert found["wall_seconds"] == approx(ended["time"] - began["launched"])
    idle = job.events("coordinator_started")[-1]["launched"] - job.events("stopped")[0]["time"]
    assert found["incidents"][-1]["seconds"]["not_running"] == approx(idle, abs=1e-4)
    assert (found["state"], found["step"]) == ("finished", last)
    assert all(seconds > 0 for name, seconds in found["seconds"].items() if name != "evaluation")


@pytest.mark.long
def test_a_million_events(tmp_path):
    log = Log(tmp_path)
    log.launch()
    for _ in range(500):
        log.train(1000, stall=0.125)
        log.fault(3, ["replica"], kind="node_lost", node=1)
    log.train(4)
    assert len(check(log)["incidents"]) == 500
    assert backstay("report", tmp_path, "--html", tmp_path / "page.html").returncode == 0
    assert (tmp_path / "page.html").stat().st_size < 1_000_000
