"""Lightning and Megatron Core, at the releases in tests/requirements.txt."""

import pytest
from jobs import Job

from scripts import run, said, write

pytestmark = pytest.mark.long

LIGHTNING = """
import lightning, torch
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader
from backstay.lightning import Checkpoint

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 600), nn.Dropout(), nn.Linear(600, 600))
    def training_step(self, batch, index):
        if self.global_step == 12 and RANK == 1 and os.path.exists("preempt"):
            os.remove("preempt")
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.5)
        return self.layers(batch).square().mean()
    def validation_step(self, batch, index):
        self.log("loss", self.layers(batch).square().mean(), sync_dist=True)
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

def loader(rows):
    if sys.argv[1] == "plain":
        return torch.utils.data.DataLoader(torch.rand(rows, 8), 2, shuffle=True)
    return StatefulDataLoader(torch.rand(rows, 8), 2, generator=torch.Generator())

torch.manual_seed(RANK)
trainer = lightning.Trainer(
    accelerator="cpu", devices=3, strategy="ddp", max_epochs=4, accumulate_grad_batches=2,
    callbacks=[Checkpoint()], logger=False, enable_checkpointing=False, enable_progress_bar=False,
    use_distributed_sampler=False)
trainer.fit(Model(), loader(20), loader(4))
say(steps=trainer.global_step, lr=trainer.optimizers[0].param_groups[0]["lr"])
"""


@pytest.mark.parametrize("loader", ["stateful", "plain"])
def test_lightning_ends_exact_after_kills_and_a_signal(job, tmp_path_factory, loader):
    flags = ["--nproc-per-node=3", "--preload=lightning", "--memory-ckpt-interval=1"]
    undisturbed = Job(tmp_path_factory.mktemp("undisturbed"))
    run(undisturbed, *flags, write(undisturbed, LIGHTNING), loader)
    # Within the first epoch, within the second, and between two.
    flags += [f"--inject=rank_killed@step={step}" for step in (3, 7, 10)]
    (job.folder / "preempt").touch()
    for status in (75, 0):
        run(job, *flags, write(job, LIGHTNING), loader, status=status)

    assert job.restores()[:3] == [(step, ["memory"]) for step in (3, 7, 10)]
    assert job.restores()[3][0] >= 12
    assert said(job) == said(undisturbed) == [{"steps": 20, "lr": 0.001 / 16}]
    assert job.digest() == undisturbed.digest()


MEGATRON = """
import torch, torch.distributed as dist, backstay, backstay.megatron
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig

work, tensor, pipeline = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel(tensor, pipeline)

def gpt(seed):
    torch.manual_seed(seed)
    config = TransformerConfig(
        num_layers=4, hidden_size=16, num_attention_heads=4, gated_linear_unit=True,
        activation_func=torch.nn.functional.silu, use_cpu_initialization=True,
        tensor_model_parallel_size=tensor, pipeline_model_parallel_size=pipeline,
        pipeline_dtype=torch.float32)
    model = GPTModel(config, get_gpt_layer_local_spec(), 64, 8,
                     pre_process=parallel_state.is_pipeline_first_stage(),
                     post_process=parallel_state.is_pipeline_last_stage())
    return backstay.megatron.Sharded(model), model

sharded, model = gpt(seed=tensor)
job = backstay.Job(model=sharded)
# Megatron's forward pass needs a GPU.
for step in job.steps(4):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(1.5).add_(step)
    dist.barrier()
backstay.save({"model": sharded}, work).result()
again, other = gpt(seed=7)
backstay.load({"model": again}, "first")
say(same=all(map(torch.equal, model.parameters(), other.parameters())))
"""


def test_a_megatron_model_recovers_and_loads_at_another_layout(job):
    flags = ["--nproc-per-node=4", "--preload=megatron.core.models.gpt", "--max-restarts=1"]
    flags += ["--memory-ckpt-interval=1", "--inject=rank_killed@step=2", write(job, MEGATRON)]
    run(job, *flags, "first", 2, 1)
    run(job, *flags, "second", 1, 2)

    assert job.restores() == [(2, ["memory"]), (4, ["persistent"])]
    assert [said(job, rank) for rank in range(4)] == [[{"same": True}] * 2] * 4
    assert {job.digest(folder=job.folder / work) for work in ("first", "second")} == {job.digest()}
