"""The words that a program's own names must stay clear of."""

from __future__ import annotations

import re

from kernel_lab.ir.operations import OPERATIONS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CUDA = {row.c for row in OPERATIONS.values()} | _words("""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
    assert blockDim blockIdx gridDim threadIdx warpSize uint2 uint4 errno linux unix offsetof
    atomicAdd atomicCAS atomicExch atomicMax atomicMin fma printf
    va_arg va_end va_start va_copy va_list EOF INFINITY NAN NULL
""")
# A name that ends in a digit is let through, so that numbering one makes it safe.
CUDA_MACROS = re.compile(r"(cuda[A-Z]|CUDA|CU_|NV_)\w*?(?<!\d)")

WGSL = {row.wgsl for row in OPERATIONS.values()} | _words("""
    alias break case const const_assert continue continuing default diagnostic discard else enable
    false fn for if let loop override requires return struct switch true var while
    NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become
    binding_array cast catch class co_await co_return co_yield coherent column_major common compile
    compile_fragment concept const_cast consteval constexpr constinit crate debugger decltype delete
    demote demote_to_helper do dynamic_cast enum explicit export extends extern external fallthrough
    filter final finally friend from fxgroup get goto groupshared highp impl implements import
    inline instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut
    mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent
    noperspective null nullptr of operator package packoffset partition pass patch pixelfragment
    precise precision premerge priv protected pub public readonly ref regardless register
    reinterpret_cast require resource restrict self set shared sizeof smooth snorm static
    static_assert static_cast std subroutine super target template this thread_local throw trait try
    type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual
    volatile wgsl where with writeonly yield
    array atomic bool f16 f32 f64 i16 i32 i64 u16 u32 u64 ptr sampler vec2 vec3 vec4
    function private read read_write storage uniform workgroup write
    arrayLength bitcast clamp pow select storageBarrier workgroupBarrier atomicAdd atomicLoad
    atomicCompareExchangeWeak atomicExchange atomicMax atomicMin atomicStore
""")
