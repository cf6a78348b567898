"""Megatron's --save and --load, and what may change when a job resumes."""

import os
import shutil

import pytest
from jobs import BACKSTAY, ENDLESS, MODEL, backstay, ckpt, fingerprint, flip_byte, wait_until
from safetensors.numpy import load_file


def start(job, *flags, model=MODEL):
    return job.launch([BACKSTAY, "train", *model, "--job-name=job", *map(str, flags)])


def train(job, *flags, status=0, model=MODEL):
    return job.finish(start(job, *flags, model=model), status)


def steps_in(folder):
    return [each["step"] for each in ckpt("ls", folder)]


def digest(folder):
    return ckpt("digest", folder)["digest"]


def weights(folder, step):
    path = folder.with_suffix(f".{step}")
    ckpt("export", folder, path, f"--step={step}")
    return load_file(path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Another job's folder, at step 10."""
    folder = tmp_path_factory.mktemp("source")
    flags = ["--save=saved", "--save-interval=5", "--nproc-per-node=2", "--train-iters=10"]
    assert backstay("train", *MODEL, *flags, cwd=folder).returncode == 0
    return folder / "saved"


def test_one_folder_starts_afresh_and_then_resumes_under_any_name(job, undisturbed):
    flags = [*MODEL, "--save=saved", "--load=./saved/"]
    first = backstay("train", *flags, "--train-iters=4", cwd=job.folder)
    assert first.returncode == 0 and "starts afresh" in first.stderr

    train(job, *flags, "--train-iters=9")
    assert job.restores() == [(4, ["persistent"])]
    assert digest(job.folder / "saved") == undisturbed(1, 9)


def test_every_checkpoint_of_save_interval_is_kept(job):
    for steps in range(2, 12, 2):
        train(job, "--save=saved", "--save-interval=2", f"--train-iters={steps}")

    assert steps_in(job.folder / "saved") == [2, 4, 6, 8, 10]


def test_a_run_ends_with_its_state_saved_when_its_minutes_are_up(job):
    train(job, "--save=saved", "--exit-duration-in-mins=0.02", f"--max-steps={ENDLESS}", status=75)

    (stopped,) = job.events("stopped")
    assert stopped["step"] == 0 or steps_in(job.folder / "saved") == [stopped["step"]]


def test_another_folder_seeds_the_job_once_and_is_left_as_it_was(job, source, undisturbed):
    before = fingerprint(source)
    flags = [f"--load={source}", "--save=saved", "--nproc-per-node=2"]
    train(job, *flags, "--train-iters=12")
    assert "of its own" in train(job, *flags, "--train-iters=15")

    assert [step for step, _ in job.restores()] == [10, 12]
    assert digest(job.folder / "saved") == undisturbed(2, 15)
    assert fingerprint(source) == before


def test_nodes_that_start_together_seed_once(job, source, undisturbed):
    flags = [f"--load={source}", "--save=saved", "--nnodes=2", "--network-interface=lo"]
    for command in [start(job, *flags, "--train-iters=15") for _ in range(2)]:
        job.finish(command)

    assert steps_in(job.folder / "saved") == [10, 15]
    assert digest(job.folder / "saved") == undisturbed(2, 15)


@pytest.mark.long
def test_a_seeding_that_was_killed_is_done_again(job, source):
    # Opening a piece that is a pipe stalls the copy once it has begun.
    stalled = shutil.copytree(source, job.folder / "stalled")
    piece = job.checkpoint(10, stalled) / "rank-00001.piece"
    piece.unlink()
    os.mkfifo(piece)
    command = start(job, "--load=stalled", "--save=saved", "--train-iters=11")
    wait_until((job.folder / "saved/office/committed").exists, "the seeding to begin")
    command.kill()
    command.wait()

    train(job, f"--load={source}", "--save=saved", "--train-iters=11")
    assert job.restores() == [(10, ["persistent"])]


def test_a_seeded_job_keeps_what_a_rollback_skipped(job, source):
    flags = ["--nproc-per-node=2", "--train-iters=8"]
    train(job, "--save=first", *flags[:1], "--train-iters=2")
    job.command("rollback", "--step=2", "--skip-steps=100")
    train(job, "--load=first", "--save=second", *flags)
    train(job, "--save=first", *flags)

    assert digest(job.folder / "second") == digest(job.folder / "first")


def test_finetune_takes_the_weights_and_the_shape_and_nothing_else(job, source):
    (job.folder / "text").write_text("other data\n" * 500)
    flags = [f"--load={source}", "--finetune", "--save=saved", "--data-path=text", "--seed=7"]
    train(job, *flags, "--seq-length=16", "--train-iters=1", "--lr=0", model=["--device=cpu"])

    assert job.restores() == [(0, ["persistent"])] and list(job.losses()) == [1]
    theirs, ours = weights(source, 10), weights(job.folder / "saved", 1)
    for name in (name for name in theirs if not name.startswith("optimizer.")):
        assert ours[name].tobytes() == theirs[name].tobytes()
    # One step from zero moments leaves m = 0.1 g and v = 0.05 g^2.
    first, second = (ours[f"optimizer.{kind}.lm_head.weight"] for kind in ("exp_avg", "exp_avg_sq"))
    assert second == pytest.approx(5 * first**2, rel=1e-4, abs=1e-20) and second.any()


def test_an_older_step_can_be_chosen(job, source):
    step = steps_in(source)[0]
    train(job, f"--load={source}", f"--ckpt-step={step}", "--save=saved", "--train-iters=11")

    assert job.restores() == [(step, ["persistent"])]


def test_a_changed_rate_applies(job, source):
    shutil.copytree(source, job.folder / "saved")
    train(job, "--save=saved", "--load=saved", "--lr=0", "--train-iters=12")

    before, after = (weights(job.folder / "saved", step)["lm_head.weight"] for step in (10, 12))
    assert before.tobytes() == after.tobytes()


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize(
    ("change", "asks", "other"),
    [
        ("--seed=7", "--allow-data-change", "--allow-model-change"),
        ("--rotary-base=500", "--allow-model-change", "--allow-data-change"),
    ],
)
def test_a_change_is_refused_unless_asked_for(job, source, own, change, asks, other):
    if own:
        shutil.copytree(source, job.folder / "saved")
    flags = [f"--load={source}", "--save=saved", "--train-iters=11", change]
    before = fingerprint(job.folder)

    refusal = train(job, *flags, other, status=2)
    assert change.split("=")[0] in refusal and asks in refusal
    assert fingerprint(job.folder) == before
    train(job, *flags, asks)
    train(job, *flags, "--train-iters=12")
    assert [step for step, _ in job.restores()] == [10, 11]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--load=missing"], "missing has no checkpoint"),
        (["--load=."], ". has no checkpoint"),
        (["--finetune"], "--finetune needs --load"),
        (["--load=saved", "--finetune"], "different folders"),
        (["--load=SOURCE", "--finetune", "--num-layers=3"], "--num-layers is 2 there and 3 here"),
        (["--load=SOURCE", "--allow-model-change", "--num-layers=3"], "layers.2"),
        (["--load=SOURCE", "--ckpt-step=3"], "no checkpoint of step 3"),
        (["--load=SOURCE", "--no-load-optim"], "--finetune"),
        (["--load=theirs", "--save=theirs"], "Megatron's own checkpoints"),
        (["--persistent-ckpt-dir=other"], "--save"),
    ],
)
def test_a_bad_start_is_refused_and_writes_nothing(job, source, flags, cause):
    (job.folder / "theirs").mkdir()
    (job.folder / "theirs/latest_checkpointed_iteration.txt").write_text("100")
    flags = [flag.replace("SOURCE", str(source)) for flag in flags]

    assert cause in train(job, "--save=saved", *flags, status=2)
    assert not (job.folder / "saved").exists()


def test_a_damaged_source_seeds_nothing(job, source):
    damaged = shutil.copytree(source, job.folder / "damaged")
    flip_byte(job.checkpoint(10, damaged) / "rank-00001.piece")

    assert "is damaged" in train(job, "--load=damaged", "--save=saved", status=1)
    assert steps_in(job.folder / "saved") == []


def test_a_dry_run_reads_the_shape_and_copies_nothing(job, source):
    output = train(
        job,
        f"--load={source}",
        "--save=saved",
        "--dry-run",
        model=["--mock-data", "--global-batch-size=12"],
    )

    assert "2 layers" in output and not (job.folder / "saved").exists()


def test_saved_steps_stay_whatever_interval_the_job_goes_on_with(job):
    train(job, "--save=saved", "--save-interval=3", "--max-steps=3")
    train(job, "--save=saved", "--save-interval=100", "--keep=1", "--max-steps=5")
    train(job, "--save=saved", "--keep=1", "--max-steps=7")

    assert steps_in(job.folder / "saved") == [3, 7]


def test_jobs_that_save_apart_log_apart(job):
    for folder, steps in (("one", 2), ("two", 2), ("one", 4), ("two", 3)):
        command = [BACKSTAY, "train", *MODEL, f"--save={folder}", f"--max-steps={steps}"]
        job.finish(job.launch(command))

    logs = sorted((job.folder / "runs").glob("tiny*/events.jsonl"))
    assert [log.read_text().count('"event":"step"') for log in logs] == [4, 3]


@pytest.mark.parametrize("flag", ["--save", "--load", "--pretrained-checkpoint"])
def test_an_empty_folder_name_is_refused(job, flag):
    assert "name is empty" in train(job, flag, "", "--max-steps=1", status=2)
