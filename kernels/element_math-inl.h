// The per-element math of the operators, for every device. It has no include guard: a back end
// includes it, after kernels/operators.h, inside a namespace of its own that defines
//
//   Real, Word    a float and a uint32_t, or vectors of them, with their usual operators
//   real(float), word(uint32_t), to_real(Word)
//   fused(a, b, c) for a * b + c; exp, log, cos and sqrt of a Real
//   shift_right(Word, int), rotate_left(Word, int)
//   BACKSTAY_ELEMENT, the attributes of these functions (such as __device__ inline)
//   BACKSTAY_UNROLL, the pragma that unrolls a short loop

struct RealPair {
  Real first;
  Real second;
};

BACKSTAY_ELEMENT Real sigmoid(Real x) {
  return real(1) / (real(1) + exp(real(0) - x));
}

BACKSTAY_ELEMENT Real swiglu(Real gate, Real up) {
  return gate * sigmoid(gate) * up;
}

// The gradients of the gate and of up.
BACKSTAY_ELEMENT RealPair swiglu_gradients(Real gate, Real up, Real out_gradient) {
  const Real open = sigmoid(gate);
  const Real through = out_gradient * open;
  return {through * up * fused(gate, real(1) - open, real(1)), through * gate};
}

BACKSTAY_ELEMENT RealPair rotate(Real first, Real second, Real cosine, Real sine) {
  return {first * cosine - second * sine, fused(second, cosine, first * sine)};
}

// `weighted` is the output's gradient times the weight, and `projection` the row's mean of
// weighted * normed.
BACKSTAY_ELEMENT Real rms_norm_gradient(Real weighted, Real normed, Real projection,
                                        Real inverse_rms) {
  return (weighted - normed * projection) * inverse_rms;
}

struct AdamElement {
  Real weight;
  Real first_moment;
  Real second_moment;
};

BACKSTAY_ELEMENT AdamElement adamw(AdamElement old, Real raw_gradient, const AdamFactors& factors) {
  const Real gradient = raw_gradient * real(factors.gradient_scale);
  const Real first =
      fused(old.first_moment, real(factors.beta1), gradient * real(factors.one_minus_beta1));
  const Real second = fused(old.second_moment, real(factors.beta2),
                            gradient * gradient * real(factors.one_minus_beta2));
  const Real spread = fused(sqrt(second), real(factors.root_scale), real(factors.epsilon));
  return {fused(first / spread, real(-factors.step_size), old.weight * real(factors.retained)),
          first, second};
}

// A standard normal number for a 64-bit counter: Threefry-2x32 with 20 rounds, then Box-Muller.
BACKSTAY_ELEMENT Real normal(std::uint64_t key, Word low, Word high) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto key_low = static_cast<std::uint32_t>(key);
  const auto key_high = static_cast<std::uint32_t>(key >> 32);
  const std::uint32_t keys[] = {key_low, key_high, 0x1bd11bda ^ key_low ^ key_high};
  low = low + word(key_low);
  high = high + word(key_high);
  BACKSTAY_UNROLL
  for (int injection = 1; injection <= 5; ++injection) {
    BACKSTAY_UNROLL
    for (int round = 4 * injection - 4; round < 4 * injection; ++round) {
      low = low + high;
      high = rotate_left(high, kRotations[round % 8]) ^ low;
    }
    low = low + word(keys[injection % 3]);
    high = high + word(keys[(injection + 1) % 3] + injection);
  }
  const Real above_zero = (to_real(shift_right(low, 8)) + real(1)) * real(0x1p-24F);
  const Real angle = to_real(shift_right(high, 8)) * real(6.2831853F * 0x1p-24F);
  return sqrt(log(above_zero) * real(-2)) * cos(angle);
}

// 0 if all three are finite, and otherwise NaN. A first moment that isn't spoils its weight too.
BACKSTAY_ELEMENT Real poison_of(const AdamElement& element) {
  return fused(element.weight, real(0), element.second_moment * real(0));
}
