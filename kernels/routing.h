#pragma once

#include "kernels/scalar_math.h"

// One row's routing, for every device. Experts are too few to share a row among threads.
namespace backstay::kernels::scalar {

// By insertion into the sorted choices. A NaN overtakes nothing, so they stay distinct.
BACKSTAY_SCALAR void choose_experts(const Route& op, std::int64_t row) {
  const float* const probabilities = op.probabilities + row * op.experts;
  std::int32_t* const choices = op.choices + row * op.picks;
  for (std::int32_t expert = 0; expert < op.experts; ++expert) {
    std::int64_t place = expert < op.picks ? expert : op.picks;
    for (; place > 0 && probabilities[expert] > probabilities[choices[place - 1]]; --place) {
      if (place < op.picks) {
        choices[place] = choices[place - 1];
      }
    }
    if (place < op.picks) {
      choices[place] = expert;
    }
  }
}

// What a row's chosen probabilities are divided by to make its gates.
BACKSTAY_SCALAR float gate_divisor(const Route& op, std::int64_t row) {
  float sum = 0;
  for (std::int64_t at = row * op.picks; at < (row + 1) * op.picks; ++at) {
    sum += op.probabilities[row * op.experts + op.choices[at]];
  }
  return op.normalize ? sum : 1;
}

BACKSTAY_SCALAR void route_row(const Route& op, std::int64_t row) {
  float* const values = op.probabilities + row * op.experts;
  float most = -FLT_MAX;
  for (std::int64_t expert = 0; expert < op.experts; ++expert) {
    most = values[expert] > most ? values[expert] : most;
  }
  float total = 0;
  for (std::int64_t expert = 0; expert < op.experts; ++expert) {
    values[expert] = exp(values[expert] - most);
    total += values[expert];
  }
  for (std::int64_t expert = 0; expert < op.experts; ++expert) {
    values[expert] /= total;
  }
  choose_experts(op, row);
  const float divisor = gate_divisor(op, row);
  for (std::int64_t at = row * op.picks; at < (row + 1) * op.picks; ++at) {
    op.gates[at] = values[op.choices[at]] / divisor;
  }
}

// Calls store(expert, gradient) for each logit. A chosen expert's second call overrides its first.
template <class Store>
BACKSTAY_SCALAR void route_backward_row(const RouteBackward& backward, std::int64_t row,
                                        Store store) {
  const Route& op = backward.forward;
  const float* const probabilities = op.probabilities + row * op.experts;
  const auto balance = [&](std::int64_t expert) {
    return backward.balance == nullptr ? 0 : backward.balance[expert];
  };
  float mean_balance = 0;
  for (std::int64_t expert = 0; expert < op.experts; ++expert) {
    mean_balance += probabilities[expert] * balance(expert);
  }
  float gated = 0;
  for (std::int64_t at = row * op.picks; at < (row + 1) * op.picks; ++at) {
    gated += op.gates[at] * backward.gates_gradient[at];
  }
  // Normalized gates are a softmax over the chosen experts alone, and otherwise over all.
  const auto through_probabilities = [&](std::int64_t expert) {
    return probabilities[expert] * (balance(expert) - mean_balance - (op.normalize ? 0 : gated));
  };
  for (std::int64_t expert = 0; expert < op.experts; ++expert) {
    store(expert, through_probabilities(expert));
  }
  for (std::int64_t at = row * op.picks; at < (row + 1) * op.picks; ++at) {
    const float own = op.gates[at] * (backward.gates_gradient[at] - (op.normalize ? gated : 0));
    store(op.choices[at], through_probabilities(op.choices[at]) + own);
  }
}

}  // namespace backstay::kernels::scalar
