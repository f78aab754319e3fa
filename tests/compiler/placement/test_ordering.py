"""What compiled tasks wait for."""

import pytest

from support.large_graphs import GENERATIONS, Net


@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_task_waits_for_the_engine_of_the_one_before_it(generation):
    net = Net(generation)
    x = net.input(1, 8, 4, 40)
    y = net.op("activation", net.op("add", net.op("activation", x, function="tanh"), x), function="tanh")
    program = net.program(y)
    word = "l2.src_cfg" if generation in ("h13", "h14") else "l2.src1_cfg"
    waits = [[task.fields[f"{word}.alias_{unit}_result"] for unit in ("conv", "planar")] for task in program.tasks]
    assert waits == [[True, True], [True, False], [False, True]]


def test_a_read_of_scratch_has_the_words_that_ran_on_an_m1():
    net = Net()
    x = net.op("activation", net.input(1200, 1024), function="tanh")
    writer, reader = net.program(net.op("activation", x, function="tanh")).descriptors
    assert reader.words[0x13800] == 0x7BB81
    assert writer.words[0x17800] == 0x40003C1  # as Apple writes scratch
    assert [writer.get(net.builder.build().chip, f"header.flags.{flag}") for flag in ("tsr", "tse")] == [1, 1]


def test_a_second_source_in_dram_does_not_have_the_word_of_an_idle_one():
    net = Net()
    (task,) = net.program(net.op("add", net.input(4, 40), net.input(4, 40))).descriptors
    assert (task.words[0x13800], task.words[0x13804], task.words[0x17800]) == (0x33881, 0x33880, 0x40000C1)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_product_names_the_task_that_writes_its_coefficients(generation):
    net = Net(generation)
    left = net.op("activation", net.input(64, 96), function="relu")
    program = net.program(net.op("matmul", left, net.input(96, 40)))
    *_, product = program.decoded
    writer = max(at for at, each in enumerate(program.decoded) if each.result.space == product.kernel.space)
    task = program.descriptors[-1]
    assert (task.get(program.chip, "header.flags.tde"), task.get(program.chip, "header.dependency.dtid")) == (1, writer)


def test_a_copy_over_earlier_coefficients_is_marked_as_in_apples_programs():
    net = Net()
    right = net.input(32, 32)
    program = net.program(net.op("matmul", net.op("matmul", net.input(32, 32), right), right))
    assert [task.fields["tile_dma_dst.dma_cfg.unknown_19"] for task in program.tasks] == [False, False, True, False]
