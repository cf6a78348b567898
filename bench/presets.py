"""The shapes of `backstay train`'s model presets."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Preset:
    name: str
    layers: int
    hidden: int
    heads: int
    ffn: int
    vocabulary: int
    sequence: int
    batch: int

    def of_family(self, family: str) -> "Preset":
        """Its like as "gpt", "gemma" or "moe". The sizes of state below are a Llama's."""
        return replace(self, name=f"{self.name}-{family}")

    @property
    def family(self) -> str:
        return self.name.partition("-")[2]

    @property
    def tokens_per_step(self) -> int:
        return self.batch * self.sequence

    @property
    def state_tensors(self) -> int:
        """The weights, and Adam's two moments of each."""
        return 3 * (9 * self.layers + 3)

    @property
    def state_bytes(self) -> int:
        layer = self.hidden * (4 * self.hidden + 3 * self.ffn + 2)
        return 3 * 4 * (self.layers * layer + self.hidden * (2 * self.vocabulary + 1))


TINY = Preset("tiny", layers=4, hidden=256, heads=4, ffn=704, vocabulary=256, sequence=128, batch=8)
SMALL = Preset(
    "small", layers=12, hidden=768, heads=12, ffn=2048, vocabulary=32000, sequence=256, batch=2
)
PRESETS = {preset.name: preset for preset in (TINY, SMALL)}
# No Llama, but a stack of linear layers.
LINEAR = Preset("linear", layers=4, hidden=256, heads=0, ffn=0, vocabulary=0, sequence=0, batch=64)
MODELS = {**PRESETS, LINEAR.name: LINEAR}
