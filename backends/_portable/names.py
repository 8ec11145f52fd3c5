"""Every name that `xp` offers outside `special`. What is not listed is hidden, on every engine alike."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CONSTANTS = _words("""
    e inf nan newaxis pi bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float16 float32 float64 complex64 complex128
""")

# Elementwise functions whose result is floating even for integer arguments.
FLOATING = _words("""
    acos acosh angle asin asinh atan atan2 atanh cbrt copysign cos cosh divide exp exp2 expm1 hypot log log10
    log1p log2 logaddexp nextafter reciprocal sin sinh sqrt tan tanh
""")

ELEMENTWISE = FLOATING + _words("""
    abs add bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil conj
    equal floor floor_divide fmod greater greater_equal imag isfinite isinf isnan less less_equal logical_and
    logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive pow real remainder
    round sign signbit square subtract trunc
""")

STRUCTURAL = _words("""
    all any arange argmax argmin argsort asarray astype broadcast_arrays broadcast_shapes broadcast_to can_cast
    clip concat count_nonzero cumulative_prod cumulative_sum diff empty empty_like expand_dims eye finfo flip
    from_dlpack full full_like iinfo isdtype isin linspace matmul matrix_transpose max mean meshgrid min moveaxis
    nonzero ones ones_like permute_dims prod repeat reshape result_type roll searchsorted sort squeeze stack std
    sum take take_along_axis tensordot tile tril triu unique_all unique_counts unique_inverse unique_values
    unstack var vecdot where zeros zeros_like

    cumulative_logsumexp cumulative_max cumulative_min einsum pad scatter_add stop_gradient swapaxes
""")

# LAPACK's work: no engine does it in half precision.
FACTORING = _words("""
    cholesky det eig eigh eigvals eigvalsh expm inv lu matrix_norm matrix_power matrix_rank pinv qr slogdet
    solve solve_triangular svd svdvals
""")

PRODUCTS = _words("cross diagonal matmul matrix_transpose outer tensordot trace vecdot vector_norm")

TRANSFORMS = _words("fft fftn hfft ifft ifftn ihfft irfft irfftn rfft rfftn")

FREQUENCIES = _words("fftfreq fftshift ifftshift rfftfreq")

# SciPy's elementwise special functions. An engine supplies those that it does well; SciPy does the rest.
SPECIAL = _words("""
    airy beta betainc betaincc betaln binom boxcox boxcox1p dawsn digamma ellipe ellipk entr erf erfc erfcinv erfcx
    erfi erfinv eval_chebyt eval_chebyu eval_hermite eval_hermitenorm eval_laguerre eval_legendre exp1 expi expit
    expn exprel fresnel gamma gammainc gammaincc gammaln hyp0f1 hyp1f1 hyp2f1 i0 i0e i1 i1e iv ive j0 j1 jv
    k0 k0e k1 k1e kl_div kv kve log_expit log_ndtr loggamma logit ndtr ndtri owens_t poch polygamma rel_entr rgamma
    shichi sici sinc spence spherical_jn spherical_yn wofz xlog1py xlogy y0 y1 yv zeta
""")
