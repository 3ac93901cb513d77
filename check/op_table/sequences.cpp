// The rows of attention and of the recurrences.

#include <tachy/check/op_table/rows.h>
#include <tachy/core/ops/recurrent.h>

namespace tachy::check {
namespace {

/// Attention on [batch, heads, length, size]. x[3], if given, is a bias, or with `is_bool` 0 where it masks.
double attended(const Arrays& x, const Index& i, bool causal, bool is_bool = false) {
  double weights = 0;
  double sum = 0;
  for (int64_t key = 0; key < x[1].shape[2] && (!causal || key <= i[2]); ++key) {
    const double mask = x.size() > 3 ? x[3].at({i[0], i[1], i[2], key}) : 0;
    if (is_bool && mask == 0) continue;
    const Values query = along(x[0], {3}, i);
    const double score =
        std::inner_product(query.begin(), query.end(), along(x[1], {3}, {i[0], i[1], key, 0}).begin(), 0.0);
    const double weight = std::exp(score / std::sqrt(query.size()) + (is_bool ? 0 : mask));
    weights += weight;
    sum += weight * x[2].at({i[0], i[1], key, i[3]});
  }
  return weights == 0 ? 0 : sum / weights;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// One row of the recurrent weight times the hidden state.
double recurrent_product(const Array& weight, int64_t row, const Values& hidden) {
  return std::inner_product(hidden.begin(), hidden.end(), along(weight, {1}, {row, 0}).begin(), 0.0);
}

/// Whether x[4] is given, and says that an episode starts at step t of the sequence.
bool episode_starts(const Arrays& x, int64_t t, int64_t sequence) {
  return x.size() > 4 && x[4].at({t, sequence}) == 1;
}

/// An LSTM's hidden or cell state at step i[1] of sequence i[2], as i[0] is 0 or 1.
double lstm_state_at(const Arrays& x, const Index& i) {
  Values hidden = along(x[2], {1}, {i[2], 0});
  Values cell = along(x[3], {1}, {i[2], 0});
  const int64_t size = std::ssize(hidden);
  for (int64_t t = 0; t <= i[1]; ++t) {
    if (episode_starts(x, t, i[2])) hidden = cell = Values(size);
    const Values before = hidden;
    for (int64_t j = 0; j < size; ++j) {
      const auto gate = [&](int64_t g) {
        return x[0].at({t, i[2], g * size + j}) + recurrent_product(x[1], g * size + j, before);
      };
      cell[j] = logistic(gate(1)) * cell[j] + logistic(gate(0)) * std::tanh(gate(2));
      hidden[j] = logistic(gate(3)) * std::tanh(cell[j]);
    }
  }
  return (i[0] == 0 ? hidden : cell)[i[3]];
}

double gru_state_at(const Arrays& x, const Index& i) {
  Values hidden = along(x[2], {1}, {i[1], 0});
  const int64_t size = std::ssize(hidden);
  for (int64_t t = 0; t <= i[0]; ++t) {
    if (episode_starts(x, t, i[1])) hidden = Values(size);
    const Values before = hidden;
    for (int64_t j = 0; j < size; ++j) {
      const auto from_input = [&](int64_t g) { return x[0].at({t, i[1], g * size + j}); };
      const auto from_state = [&](int64_t g) {
        return recurrent_product(x[1], g * size + j, before) + x[3].values[g * size + j];
      };
      const double reset = logistic(from_input(0) + from_state(0));
      const double update = logistic(from_input(1) + from_state(1));
      hidden[j] = (1 - update) * std::tanh(from_input(2) + reset * from_state(2)) + update * before[j];
    }
  }
  return hidden[i[2]];
}

Tensor both_lstm_states(const Tensors& x) {
  const auto [hiddens, cells] =
      detail::lstm_states(x[0], x[1], x[2], x[3], x.size() > 4 ? x[4] == 1 : Tensor());
  return stack({hiddens, cells});
}

}  // namespace

Cases sequence_cases() {
  const Input q{{2, 2, 3, 4}};
  const Input k{{2, 1, 5, 4}};
  const Input v{{1, 2, 5, 3}};
  const Input state{{2, 3}, -1, 1};
  const Input states{{4, 2}, -1, 1};
  const Input starts{.shape = {3, 4}, .choices = 2};
  return {
      {"attention", {q, k, v}, OP(attention(x[0], x[1], x[2])), AT(LIST(2, 2, 3, 3), attended(x, i, false))},
      {"attention with a bias",
       {q, k, v, {{2, 3, 5}}},
       OP(attention(x[0], x[1], x[2], false, x[3])),
       AT(LIST(2, 2, 3, 3), attended(x, i, false))},
      {"attention, causal and masked",
       {q, k, v, {.shape = {2, 2, 1, 5}, .choices = 2}},
       OP(attention(x[0], x[1], x[2], true, x[3] == 1)),
       AT(LIST(2, 2, 3, 3), attended(x, i, true, true))},
      {"lstm",
       {{{3, 2, 12}}, {{12, 3}, -1, 1}, state, state},
       both_lstm_states,
       AT(LIST(2, 3, 2, 3), lstm_state_at(x, i))},
      {"gru",
       {{{3, 2, 9}}, {{9, 3}, -1, 1}, state, {{9}}},
       OP(detail::gru_states(x[0], x[1], x[2], x[3])),
       AT(LIST(3, 2, 3), gru_state_at(x, i))},
      {"lstm with starts",
       {{{3, 4, 8}}, {{8, 2}, -1, 1}, states, states, starts},
       both_lstm_states,
       AT(LIST(2, 3, 4, 2), lstm_state_at(x, i))},
      {"gru with starts",
       {{{3, 4, 6}}, {{6, 2}, -1, 1}, states, {{6}}, starts},
       OP(detail::gru_states(x[0], x[1], x[2], x[3], x[4])),
       AT(LIST(3, 4, 2), gru_state_at(x, i))},
  };
}

}  // namespace tachy::check
