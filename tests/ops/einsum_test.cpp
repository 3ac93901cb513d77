// einsum, and the product of integer matrices that it needs.

#include <tachy/check/naive.h>
#include <tachy/core/random_stream.h>

#include "support/tensors.h"

namespace tachy::testing {
namespace {

TEST_CASE("einsum agrees with one loop over all subscripts, on random equations") {
  using check::Index;
  const std::string letters = "abcde";
  RandomStream random(0);
  for (int turn = 0; turn < 300; ++turn) {
    Index sizes;
    for (size_t i = 0; i < letters.size(); ++i)
      sizes.push_back(turn % 10 == 0 ? random.integer(3) : 1 + random.integer(3));
    std::vector<std::string> terms(1 + random.integer(4));
    std::vector<check::Array> arrays;
    std::vector<Tensor> operands;
    std::string equation;
    Index used(letters.size(), 1);
    for (std::string& term : terms) {
      const char broadcast = static_cast<char>('a' + random.integer(10));
      Index shape;
      for (int64_t rank = random.integer(5); rank > 0; --rank) {
        term += letters[random.integer(std::ssize(letters))];
        shape.push_back(term.back() == broadcast ? 1 : sizes[term.back() - 'a']);
        if (shape.back() != 1) used[term.back() - 'a'] = shape.back();
      }
      arrays.push_back(check::build(shape, [&](const Index&) { return random.integer(7) - 3; }));
      operands.push_back(
          Tensor::from(arrays.back().values, shape).to(turn % 3 == 0 ? DType::int64 : DType::float32));
      equation += (operands.size() == 1 ? "" : ",") + term;
    }
    std::string output;
    for (const char letter : letters) {
      if (equation.find(letter) != std::string::npos && random.integer(2) == 0)
        output.insert(random.integer(std::ssize(output) + 1), 1, letter);
    }
    equation += "->" + output;
    CAPTURE(equation);

    const auto select = [](const std::string& term, const Index& all) {
      Index index;
      for (const char letter : term) index.push_back(all[letter - 'a']);
      return index;
    };
    check::Array expected = check::build(select(output, used), [](const Index&) { return 0; });
    check::build(used, [&](const Index& all) {
      double product = 1;
      for (size_t i = 0; i < terms.size(); ++i) product *= arrays[i].at(select(terms[i], all));
      int64_t place = 0;
      for (const char letter : output) place = place * used[letter - 'a'] + all[letter - 'a'];
      return expected.values[place] += product;
    });
    const Tensor actual = einsum(equation, operands);
    CHECK(actual.dtype() == operands[0].dtype());
    check_close(actual, Tensor::from(expected.values, expected.shape), 0);
  }
}

TEST_CASE("einsum's implicit output is the ellipsis, then the single letters in order") {
  CHECK(einsum("b...a, Zb", ones({2, 3, 4, 5}), ones({6, 2})).shape() == Shape(3, 4, 6, 5));
  CHECK(einsum("i...,...->...i", ones({2, 3, 1}), ones({4})).shape() == Shape(3, 4, 2));
  check_close(einsum("ii", eye(3)), {3});
  check_close(einsum("", full({}, 2)), {2});
}

TEST_CASE("einsum contracts in an order that makes no large intermediate") {
  const Tensor tall = ones({300, 2});
  const Tensor column = ones({300});
  const auto chain = compile([](const Tensor& a, const Tensor& v) {
    return einsum("ia,ja,jb,kb,k->i", a, a, a, a, v) + einsum("i,j,ja,ia->i", v, v, a, a);
  });
  check_close(chain(tall, column), full({300}, 4 * 300 * 300 + 2 * 300));
  for (const char* square : {"[300, 300", "[90000", "300, 300]"})
    CHECK(chain.listing().find(square) == std::string::npos);
}

TEST_CASE("einsum names what is wrong with an equation") {
  const Tensor x = ones({2, 3});
  CHECK_ERROR(einsum("ij,jk->ik", x, x), "einsum: 'j' has the sizes 3 and 2: 'ij,jk->ik' on [2, 3], [2, 3]");
  CHECK_ERROR(einsum("ii", ones({1, 3})), "'i' has the sizes 1 and 3");
  CHECK_ERROR(einsum("...,...", x, ones({2})), "'...' has the sizes 3 and 2");
  CHECK_ERROR(einsum("ij,jk", x), "subscripts for 2 operands, not 1");
  CHECK_ERROR(einsum("", {}), "subscripts for 1 operands, not 0");
  CHECK_ERROR(einsum("i", x), "'i' does not name each axis of [2, 3] once");
  CHECK_ERROR(einsum("ijk...", x), "does not name each axis");
  for (const char* equation : {"i1", "i..j", "...i...", "ij-", "ij->i->j", "ij->i,j"})
    CHECK_ERROR(einsum(equation, x), "subscripts are letters and at most one '...'");
  CHECK_ERROR(einsum("ij->k", x), "no operand has the output's 'k'");
  CHECK_ERROR(einsum("ij->ii", x), "the output repeats a subscript");
  CHECK_ERROR(einsum("...j->j", x), "the output lacks the operands' '...'");
  CHECK_ERROR(einsum("ab,cd,ef,gh,ij", x, x, x, x, x), "the output has more than 8 axes");
}

TEST_CASE("a product of integers is exact, and wraps around as int64 does") {
  std::vector<int64_t> a;
  std::vector<int64_t> b;
  for (uint64_t i = 1; i <= 6; ++i) {
    a.push_back(static_cast<int64_t>(split_seed(0, i)));
    b.push_back(static_cast<int64_t>(split_seed(1, i)));
  }
  std::vector<int64_t> expected;
  for (size_t i = 0; i < 4; ++i) {
    uint64_t total = 0;
    for (size_t k = 0; k < 3; ++k) total += static_cast<uint64_t>(a[i / 2 * 3 + k]) * b[k * 2 + i % 2];
    expected.push_back(static_cast<int64_t>(total));
  }
  CHECK(matmul(Tensor::from(a, {2, 3}), Tensor::from(b, {3, 2})).to_vector<int64_t>() == expected);
  const Tensor bytes = full({2, 300}, 255, DType::uint8);
  CHECK(identical(matmul(bytes, transpose(bytes > 0)), full({2, 2}, 255 * 300, DType::int64)));
}

}  // namespace
}  // namespace tachy::testing
