"""A fault that is planted in any stage of the compiler ends as an internal error, with nothing written."""

import pytest

import anetools
from anetools.compiler import lowering
from anetools.compiler.placement import allocation
from anetools.compiler.verifier import CompilerError

OPS = (
    "{inputs: {x: [1200, 1024]}, outputs: [y], tasks: [{op: erf, input: x, output: h}, {op: erf, input: h, output: y}]}"
)


def other_scale(encode):
    return lambda chip, meant, *rest: encode(chip, meant._replace(engine=meant.engine._replace(scale=2.0)), *rest)


def no_waits(orders):
    return lambda *arguments: [each._replace(waits_for_dram=False) for each in orders(*arguments)]


def no_tile(choose_tiling):
    return lambda *arguments: choose_tiling(*arguments)._replace(height=0)


def one_row(lower):
    return lambda op, schedule, *regions: lower(op, schedule, *(each.part(2, 0, 1) for each in regions))


FAULTS = {
    "encoding": (allocation, "encode", other_scale),
    "dram-dependency": (allocation, "orders", no_waits),
    "zero-tile": (allocation, "choose_tiling", no_tile),
    "unwritten-output": (lowering, "lower", one_row),
}


def plant(monkeypatch, rule):
    module, name, spoil = FAULTS[rule]
    monkeypatch.setattr(module, name, spoil(getattr(module, name)))


@pytest.mark.parametrize("rule", FAULTS)
def test_a_planted_fault_is_an_internal_error(rule, monkeypatch, ane, tmp_path):
    (tmp_path / "ops.yaml").write_text(OPS)
    monkeypatch.delenv("ANE_DEBUG")
    plant(monkeypatch, rule)
    output = ane("asm", "ops.yaml", "-o", "ops.hwx", status=2).output
    assert "internal error" in output and rule in output
    assert not (tmp_path / "ops.hwx").exists()


def test_only_the_tasks_that_the_user_changed_are_exempt(monkeypatch):
    b = anetools.Builder()
    y = b.erf(b.input("x", (1, 2)))
    b.set(y, {"common.tile_cfg.tile_height": 0})
    b.output("y", b.erf(y))
    assert [each.rule for each in anetools.check(b.build())] == ["zero-tile"]
    plant(monkeypatch, "zero-tile")
    with pytest.raises(CompilerError, match=r"tasks\[1\].*zero-tile"):
        b.build()
