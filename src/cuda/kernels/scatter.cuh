#pragma once

// Scatter, as a copy of the data and then the updates.

#include "statistics.cuh"

namespace kiln {

/// A negative index counts from the end, and what is then out of range is clamped.
KILN_DEVICE Index clamped_index(int64 index, Index size) {
  if (index < 0) index += size;
  return index < 0 ? 0 : at_most(index, size - 1);
}

/// An element smaller than four bytes is swapped within the aligned word that holds it.
template <class Statistic, class Stored, class T>
KILN_DEVICE void combine_atomically(Stored* element, T update) {
  if constexpr (kSame<Statistic, statistic::Sum<float>> && kSame<Stored, float>) {
    atomicAdd(element, update);
  } else {
    using Bits = UnsignedOfSize<sizeof(Stored)>;
    using Word = Conditional<sizeof(Stored) == 8, uint64, uint32>;
    const auto address = reinterpret_cast<uint64>(element);
    const int shift = address % sizeof(Word) * 8;
    Word* word = reinterpret_cast<Word*>(address - address % sizeof(Word));
    Word seen = *word;
    Word expected;
    do {
      expected = seen;
      const Bits old_bits = Bits(expected >> shift);
      const T combined = Statistic::merge(convert<T>(bit_cast<Stored>(old_bits)), update);
      const Word changes = Word(Bits(old_bits ^ bit_cast<Bits>(convert<Stored>(combined)))) << shift;
      seen = atomicCAS(word, expected, expected ^ changes);
    } while (seen != expected);
  }
}

/// The elements from this one on do not fill a word. Lest swapping it reach past the result's end, they are
/// in scratch memory until `copy_tail`.
template <class Job>
KILN_DEVICE Index tail_start(const Params& p) {
  return Job::elements(p) / Job::kElementsInWord * Job::kElementsInWord;
}

template <class Job>
KILN_DEVICE typename Job::Result* home_of(const Params& p, Index i) {
  if (Job::kElementsInWord == 1 || i < tail_start<Job>(p)) return Job::result(p) + i;
  return static_cast<typename Job::Result*>(p.scratch) + (i - tail_start<Job>(p));
}

template <class Job>
KILN_DEVICE void copy_data(const Params& p) {
  release_dependents();
  await_inputs();
  for_each_in_grid(Job::elements(p),
                   [&](Index i) { *home_of<Job>(p, i) = convert<typename Job::Result>(Job::data(p)[i]); });
}

/// `Statistic` is void to replace.
template <class Job, class Statistic>
KILN_DEVICE void scatter_updates(const Params& p) {
  using Result = typename Job::Result;
  release_dependents();
  await_inputs();
  if (Job::elements(p) == 0) return;
  for_each_in_grid(Job::update_count(p), [&](Index i) {
    Result* element = home_of<Job>(p, Job::target(p, i));
    if constexpr (kSame<Statistic, void>) {
      *element = convert<Result>(Job::updates(p)[i]);
    } else {
      combine_atomically<Statistic>(element, convert<ComputeType<Result>>(Job::updates(p)[i]));
    }
  });
}

template <class Job>
KILN_DEVICE void copy_tail(const Params& p) {
  release_dependents();
  await_inputs();
  const Index i = tail_start<Job>(p) + threadIdx.x;
  if (i < Job::elements(p)) Job::result(p)[i] = *home_of<Job>(p, i);
}

}  // namespace kiln
