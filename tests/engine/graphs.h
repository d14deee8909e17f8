#pragma once

// Graphs that several tests share. In all but the last, the host must read data.

namespace kiln::engine {

/// The positive elements of x, scaled by a value from before their count was read.
inline constexpr const char* kPositives = R"(
  input %x: float32[n]
  %zero = constant float32[] {0}
  %is_positive = less(%zero, %x)
  %total = reduce(%x) kind=max axes=[0]
  %positions, %count = compact(%is_positive)
  to_dims(%count) symbols=[m] from count
  %taken = slice(%positions) starts=[0] sizes=[m] steps=[1]
  %values = gather(%x, %taken) axis_of=[-1] shape=[m]
  %y = mul(%values, %total)
  %joined = concat(%total, %y) axis=0
  output %y
  output %total
  output %joined
)";

inline constexpr const char* kBranch = R"(
  input %choice: bool[]
  input %x: float32[n]
  %table = constant float32[2] {10, 20}
  %a, %b = if(%choice, %x, %table) results=[float32[k], float32[n]] {
    input %x: float32[n]
    input %table: float32[2]
    %longer = concat(%x, %table) axis=0
    output %longer
    output %x
  } {
    input %x: float32[n]
    input %table: float32[2]
    %negated = neg(%x)
    output %table
    output %negated
  }
  %y = add(%a, %a)
  output %y
  output %b
)";

/// Two states that trade places, one that grows, an invariant, and slices that are not 16 bytes long.
inline constexpr const char* kCountedLoop = R"(
  input %trips: int64[]
  input %x: float32[3]
  %yes = constant bool[] {1}
  %start = constant float32[3] {1, 2, 3}
  %a, %b, %history, %stacked = loop(%trips, %yes, %x, %start, %x, %x) state_count=3 results=[float32[3], float32[3], float32[total], float32[count,3]] {
    input %trip: int64[]
    input %a: float32[3]
    input %b: float32[3]
    input %history: float32[length]
    input %x: float32[3]
    %yes = constant bool[] {1}
    %step = cast(%trip) to=float32
    %moved = add(%a, %step)
    %next = add(%moved, %x)
    %longer = concat(%history, %next) axis=0
    output %yes
    output %b
    output %next
    output %longer
    output %moved
  }
  output %a
  output %b
  output %history
  output %stacked
)";

/// The steps of Collatz's sequence down to 1: a branch within a loop that the data ends.
inline constexpr const char* kCollatz = R"(
  input %start: int64[]
  %limit = constant int64[] {1000}
  %one = constant int64[] {1}
  %goes_on = less(%one, %start)
  %last, %path = loop(%limit, %goes_on, %start) state_count=1 results=[int64[], int64[steps]] {
    input %trip: int64[]
    input %value: int64[]
    %one = constant int64[] {1}
    %bit = and(%value, %one)
    %is_odd = equal(%bit, %one)
    %next = if(%is_odd, %value) results=[int64[]] {
      input %value: int64[]
      %one = constant int64[] {1}
      %three = constant int64[] {3}
      %tripled = mul(%value, %three)
      %next = add(%tripled, %one)
      output %next
    } {
      input %value: int64[]
      %two = constant int64[] {2}
      %next = div(%value, %two)
      output %next
    }
    %goes_on = less(%one, %next)
    output %goes_on
    output %next
    output visited = %next
  }
  output %last
  output %path
)";

/// On inputs near 1, the result of "large" is beyond float16, and the output is not.
inline constexpr const char* kOverflowing = R"(
  input %x: float32[2,2]
  %up = constant float32[2,2] {1000, -2000, 3000, 500}
  %down = constant float32[2,2] {0.001, 0.002, -0.003, 0.001}
  %a = matmul(%x, %up) from moderate
  %b = matmul(%a, %up) from large
  %c = matmul(%b, %down) from small
  %y = matmul(%c, %down) from smaller
  output %y
  output %a
)";

}  // namespace kiln::engine
