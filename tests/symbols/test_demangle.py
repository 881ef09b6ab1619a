"""Demangling of C++ and Rust symbols."""

import pytest

from proftools.symbols.demangle import demangle_full_signature, demangle_symbol


@pytest.mark.parametrize(
    ("symbol", "name", "full_signature"),
    [
        ("f.part.0", "f.part.0", "f.part.0"),
        ("_Zbroken", "_Zbroken", "_Zbroken"),
        (
            "_Z3maxIiET_S0_.isra.0.cold",
            "max<int>(int)",
            "int max<int>(int) [clone .isra.0] [clone .cold]",
        ),
        ("_ZNK1A1fIiEEPKcv", "A::f<int>() const", "char const* A::f<int>() const"),
        ("_Z1fIiEPFvcET_", "f<int>(int)", "void (*f<int>(int))(char)"),
        ("_ZltIiEb1AT_", "operator< <int>(A, int)", "bool operator< <int>(A, int)"),
        ("_Znwm@plt", "operator new(unsigned long)@plt", "operator new(unsigned long)@plt"),
        ("_Z1fv@@V1", "f()", "f()@@V1"),
        ("_ZN1a8b$u20$..17h0123456789abcdefE.llvm.7", "a::b ::", "a::b :: [clone .llvm.7]"),
        ("_RNvCs1234_7mycrate3foo.cold", "mycrate::foo", "mycrate::foo [clone .cold]"),
    ],
)
def test_demangle_symbol_and_full_signature_match_expected(symbol, name, full_signature):
    assert (demangle_symbol(symbol), demangle_full_signature(symbol)) == (name, full_signature)


def test_demangle_constrained_template_omits_return_type():
    symbol = "_ZN2v88Pipeline3RunITkNS_5PhaseENS_8InliningEJEEEbDpOT0_"
    assert demangle_symbol(symbol) == "v8::Pipeline::Run<v8::Inlining>()"
