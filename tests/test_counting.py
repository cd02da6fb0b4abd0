"""The counts behind `make accelerator`, on programs whose answers are known."""

import jax
import jax.numpy as jnp

from experiments.accelerator.counting import Counts, count

PROGRAM = """HloModule jit_train, is_scheduled=true

%fused (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  %a = f32[8]{0} add(%p, %p)
  ROOT %b = f32[8]{0} multiply(%a, %a)
}

%inner (p: (s32[], f32[8])) -> (s32[], f32[8]) {
  %p = (s32[], f32[8]{0}) parameter(0)
  %x = f32[8]{0} get-tuple-element(%p), index=1
  %y = f32[8]{0} fusion(%x), kind=kLoop, calls=%fused
  %i = s32[] copy(%n)
  ROOT %t = (s32[], f32[8]{0}) tuple(%i, %y)
}

%step (p: (s32[], f32[8])) -> (s32[], f32[8]) {
  %p = (s32[], f32[8]{0}) parameter(0)
  %c = f32[] constant(1)
  %v = f32[8,1]{1,0} bitcast(%x)
  %g = (f32[8]{0}, /*index=1*/s8[4]{0}) custom-call(%v), custom_call_target="__cublas$gemm"
  %s = f32[8]{0} all-gather-start(%x), dimensions={0}
  %d = f32[8]{0} all-gather-done(%s)
  ROOT %w = (s32[], f32[8]{0}) while(%p), condition=%more, body=%inner, backend_config=KNOWN
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8]{0} parameter(0)
  %before = f32[8]{0} fusion(%x), kind=kLoop, calls=%fused
  ROOT %w = (s32[], f32[8]{0}) while(%t), condition=%more, body=%step, backend_config=KNOWN
}
""".replace("KNOWN", '{"known_trip_count":{"n":"5"}}')


def test_a_step_counts_each_turn_of_an_inner_loop_and_nothing_that_is_free():
    assert count(PROGRAM) == Counts(kernels=3 + 5 * 2, waits=0, collectives=1)


def test_whatever_asks_the_host_is_a_wait():
    def waits(function):
        return count(jax.jit(function).lower(jnp.ones(8), 3).compile().as_text()).waits

    def double(_, x):
        return jnp.sin(2 * x)

    assert waits(lambda x, n: jax.lax.fori_loop(0, 100, double, x)) == 0
    assert waits(lambda x, n: jax.lax.fori_loop(0, n, double, x)) == 1
    assert waits(lambda x, n: jax.lax.cond(n > 0, jnp.sort, jnp.cumsum, x)) == 1
    assert waits(lambda x, n: jax.pure_callback(abs, x, x)) == 1
