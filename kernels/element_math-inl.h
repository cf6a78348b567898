// The per-element math of the operators, for every device. It has no include guard: a back end
// includes it, after kernels/mask.h, inside a namespace of its own that defines
//
//   Real, Word    a float and a uint32_t, or vectors of them, with their usual operators
//   real(float), word(uint32_t), to_real(Word); bits_of(Real) and from_bits(Word)
//   fused(a, b, c) for a * b + c; exp, log, cos and sqrt of a Real
//   shift_right(Word, int), rotate_left(Word, int), larger(Word, Word)
//   if_less(Word, Word, Real then, Real otherwise)
//   BACKSTAY_ELEMENT, the attributes of these functions (such as __device__ inline)
//   BACKSTAY_UNROLL, the pragma that unrolls a short loop

struct RealPair {
  Real first;
  Real second;
};

BACKSTAY_ELEMENT Real sigmoid(Real x) {
  return real(1) / (real(1) + exp(real(0) - x));
}

// Both curves are x * sigmoid(z). This gives z, and x times its slope.
BACKSTAY_ELEMENT RealPair bend(Curve curve, Real x) {
  if (curve == Curve::silu) {
    return {x, x};
  }
  constexpr float kLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
  constexpr float kCubic = 0.044715F * kLinear;
  return {x * fused(x * x, real(kCubic), real(kLinear)),
          x * fused(x * x, real(3 * kCubic), real(kLinear))};
}

BACKSTAY_ELEMENT Real activate(Curve curve, Real gate, Real up) {
  return gate * sigmoid(bend(curve, gate).first) * up;
}

// The gradients of the gate and of up.
BACKSTAY_ELEMENT RealPair activation_gradients(Curve curve, Real gate, Real up, Real out_gradient) {
  const RealPair bent = bend(curve, gate);
  const Real open = sigmoid(bent.first);
  const Real through = out_gradient * open;
  return {through * up * fused(bent.second, real(1) - open, real(1)), through * gate};
}

BACKSTAY_ELEMENT RealPair rotate(Real first, Real second, Real cosine, Real sine) {
  return {first * cosine - second * sine, fused(second, cosine, first * sine)};
}

// `weighted` is the output's gradient times the weight. `center` is the row's mean of that, or 0
// for RMSNorm, and `projection` its mean of weighted * normed.
BACKSTAY_ELEMENT Real norm_gradient(Real weighted, Real normed, Real center, Real projection,
                                    Real inverse_deviation) {
  return (weighted - center - normed * projection) * inverse_deviation;
}

// A hash whose upper half is well mixed, with the multipliers of Wellons's Hash Prospector. The
// salt makes it another function, rather than the same one shifted.
BACKSTAY_ELEMENT Word scramble(Word bits, Word salt) {
  bits = (bits ^ shift_right(bits, 16)) * word(0x21f0aaad);
  return ((bits ^ shift_right(bits, 15)) + salt) * word(0x735a2d97);
}

BACKSTAY_ELEMENT Real drop(const Mask& mask, Word column, Real value) {
  const Word hash = scramble(column + word(mask.start), word(mask.salt));
  return if_less(hash, word(mask.threshold), real(0), value * real(mask.gain));
}

BACKSTAY_ELEMENT Word magnitude_of(Real value) {
  return bits_of(value) & word(0x7fffffff);
}

// A narrow floating-point type: the bits of its fraction, and the biased fp32 exponent of its least
// normal number.
struct NarrowFormat {
  int fraction_bits;
  std::uint32_t least_exponent;
};

struct Narrowed {
  Real value;
  // Its encoding, but for the sign.
  Word code;
};

// Rounds to nearest even, by adding a number whose last bit is worth the narrow type's. The value
// must be within the type's range.
BACKSTAY_ELEMENT Narrowed narrow(Real value, NarrowFormat format) {
  const Word magnitude = magnitude_of(value);
  const Word exponent = larger(shift_right(magnitude, 23), word(format.least_exponent));
  const Word rounder = rotate_left(exponent + word(23 - format.fraction_bits), 23);
  const Real sum = from_bits(magnitude) + from_bits(rounder);
  const Word above_least = exponent - word(format.least_exponent);
  return {from_bits(bits_of(sum - from_bits(rounder)) | (bits_of(value) ^ magnitude)),
          rotate_left(above_least, format.fraction_bits) + (bits_of(sum) - rounder)};
}

// The least normal power of two that brings a block's largest magnitude down to 448, which is
// 1.75 * 2^8 and e4m3's largest number. NaN if that magnitude isn't finite.
BACKSTAY_ELEMENT Real fp8_scale(Word largest_magnitude) {
  const Word exponent = larger(shift_right(largest_magnitude + word(0x1fffff), 23), word(9));
  return if_less(largest_magnitude, word(0x7f800000),
                 from_bits(rotate_left(exponent - word(8), 23)), from_bits(word(0x7fc00000)));
}

BACKSTAY_ELEMENT Narrowed to_fp8(Real value, Real inverse_scale) {
  return narrow(value * inverse_scale, {3, 127 - 6});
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

// The second moment as a number that bf16 holds. Rounding to nearest would never let it decay at
// beta2 = 0.999. Nor would noise from its own bits alone, which repeat while its gradient is 0.
BACKSTAY_ELEMENT Real dithered_second_moment(const AdamElement& element) {
  const Word bits = bits_of(element.second_moment);
  const Word noise =
      scramble(bits_of(element.weight) + rotate_left(bits_of(element.first_moment), 11), bits);
  return if_less(bits, word(0x7f800000),
                 from_bits((bits + shift_right(noise, 16)) & word(0xffff0000)),
                 element.second_moment);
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
