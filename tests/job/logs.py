"""Writes event logs whose every second has a known cause."""

import collections
import json

from jobs import backstay

MARKUP = "<script>document.title='x'</script><img src=x onerror=alert(1)>\"'&amp;\x1b[31m"


class Log:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.path = folder / "events.jsonl"
        self.lines = []
        self.began = self.time = 1.8e9
        self.step = self.highest = 0
        # What a report should find.
        self.seconds = collections.Counter()

    def spend(self, cause, seconds):
        self.time += seconds
        self.seconds[cause] += seconds

    def say(self, event, **fields):
        self.lines.append(json.dumps({"time": self.time, "event": event, **fields}))

    def launch(self, start_up=20, sources=None):
        launched = self.time
        self.spend("start_up", 1)
        self.say("coordinator_started", pid=1, host="h0", launched=launched)
        for node in range(2):
            self.say("node_started", node=node, pid=node + 1, host=f"h{node}")
        self.spend("start_up", start_up - 1)
        if sources is not None:
            self.say("restored", step=self.step, sources=sources)

    def train(self, steps, seconds=2, stall=0, evaluation=0):
        for _ in range(steps):
            self.step += 1
            parts = {"training": seconds, "checkpoint_stalls": stall, "evaluation": evaluation}
            for cause, part in parts.items():
                self.spend(cause if self.step > self.highest else "redone_steps", part)
            self.highest = max(self.highest, self.step)
            more = {"phases": {"eval": evaluation}} if evaluation else {}
            loss = 2 + 8 / self.step
            self.say(
                "step",
                step=self.step,
                seconds=seconds + stall,
                loss=loss,
                snapshot_seconds=stall,
                **more,
            )
            self.say("committed", step=self.step, tier="memory")

    def fault(self, back, sources, into_step=1, unseen=5, recovery=30, **fields):
        self.spend("redone_steps", into_step)
        self.spend("detection", unseen)
        self.say("fault", **{"reason": "died", "unseen_seconds": unseen, **fields})
        self.spend("recovery", recovery)
        self.step -= back
        self.say("restored", step=self.step, sources=sources, seconds=unseen + recovery)

    def end(self, how, save=10):
        self.spend("checkpoint_stalls", save)
        self.say("committed", step=self.step, tier="persistent")
        self.say(how, step=self.step)

    def write(self):
        self.path.write_text("".join(line + "\n" for line in self.lines))
        return self.folder


def report(folder):
    result = backstay("report", folder, "--json")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert abs(sum(found["seconds"].values()) - found["wall_seconds"]) < 1e-6
    assert min(found["seconds"].values()) >= 0
    return found


def eventful(folder, reason="was killed by SIGKILL", host="h1"):
    """A job with two faults and a requeue."""
    log = Log(folder)
    log.launch()
    log.train(40, stall=0.25)
    log.fault(0, ["memory"], kind="rank_killed", node=1, rank=3, host=host, reason=reason)
    log.train(10)
    log.say("committed", step=45, tier="replica")
    log.train(1, evaluation=60)
    log.fault(6, ["memory", "replica"], kind="node_lost", node=1, host=host)
    log.train(20)
    log.say("stopping", reason="SIGTERM")
    log.end("stopped")
    log.spend("not_running", 300)
    log.launch(sources=["local"])
    log.train(35)
    log.end("finished")
    return log
