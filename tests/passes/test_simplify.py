from kernel_lab.passes.kernel.flatten_indices import flatten_indices
from kernel_lab.passes.kernel.hoist_scalars import hoist_scalars
from kernel_lab.passes.kernel.simplify import simplify


def test_ranges_decide_guards_and_quotients(apply):
    before = """
        for b in T.grid(2, threads=64):
            for i in T.forall(64):
                unused = x[i]
                if i < 100:
                    y[(b * 64 + i) // 8 * 8 + i % 8] = x[(b * 64 + i) // 64] + 0.0
    """
    after = """
        for b in T.grid(2, threads=64):
            for i in T.forall(64):
                y[b * 64 + i] = x[b] + 0.0
    """
    apply(simplify, before, after)


def test_a_merged_block_hides_no_name(apply):
    before = """
        for b in T.grid(1, threads=32):
            for once in range(1):
                v = x[T.thread_id() + once]
                y[T.thread_id()] = v
            v = x[T.thread_id() + 1]
            y[T.thread_id() + 32] = v
    """
    assert "v_1 = x[T.thread_id() + 1]" in apply(simplify, before)[0]


def test_an_assertion_is_a_fact(apply):
    before = """
        assert n % 4 == 0
        for b in T.grid(1, threads=32):
            for i in T.forall(n):
                y[i] = x[n % 4]
    """
    assert "y[i] = x[0]" in apply(simplify, before)[0]


def test_flat_offsets_include_padding(apply):
    before = """
        for b in T.grid(1, threads=32):
            s = T.shared((8, 32), "float32", pad=(32, 1))
            for i, j in T.forall(8, 32):
                s[i, j] = x[i * 32 + j]
            for i in T.forall(8):
                y[i] = s[i, 3]
    """
    text, _ = apply([flatten_indices, simplify], before)
    assert "s.flat[i * 33 + j]" in text and "s.flat[i * 33 + 3]" in text


def test_invariants_leave_loops_but_a_risky_division_stays_guarded(apply):
    before = """
        for b in T.grid(1, threads=32):
            for r in range(8):
                if n > 0:
                    y[r * 32 + T.thread_id() % 32] = x[T.thread_id() % n]
    """
    after = """
        for b in T.grid(1, threads=32):
            lane = T.thread_id() % 32
            for r in range(8):
                if n > 0:
                    y[r * 32 + lane] = x[T.thread_id() % n]
    """
    apply(hoist_scalars, before, after)
