kiln_add_module(tune
  SOURCES contest.cpp decisions.cpp difference.cpp scratch_limit.cpp size_limit.cpp tactic.cpp test_bench.cpp
          timings.cpp tolerance.cpp tuner.cpp weight_budget.cpp
  USES fuse ir shape support)
