import time

import pytest

from knngraph.parts.clock import Clock


def test_a_stage_adds_up_its_blocks_and_includes_those_nested_in_them():
    clock = Clock(iter([0, 1, 10, 12, 20, 24]).__next__)
    with clock.timing("scan"):
        pass
    with clock.timing("mend"), clock.timing("scan"):
        pass
    with clock.timing("scan"):
        pass
    assert clock.seconds() == {"scan": 5, "mend": 2}


def test_work_on_the_host_is_timed(backend):
    clock, start = Clock(backend.now), time.perf_counter()
    with clock.timing("calibrate"):
        time.sleep(0.1)
    assert 0.05 < clock.seconds()["calibrate"] <= 1.01 * (time.perf_counter() - start)


@pytest.mark.gpu
def test_work_on_the_gpu_is_timed_in_the_stage_that_queued_it():
    import cupy

    from knngraph.backends.gpu.backend import GpuBackend

    source = 'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() < t + 4e8;); }'
    spin, clock = cupy.RawKernel(source, "spin"), Clock(GpuBackend(None).now)
    spin.compile()
    with clock.timing("encode"):
        spin((1,), (1,), ())
    assert not cupy.cuda.get_current_stream().done
    with clock.timing("calibrate"):
        cupy.cuda.get_current_stream().synchronize()
    seconds = clock.seconds()
    assert seconds["encode"] > 0.1 > seconds["calibrate"]
