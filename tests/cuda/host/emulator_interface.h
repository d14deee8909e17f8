#pragma once

// What a kernel that runs on the host sees of the emulator.

namespace emulation {

struct Coordinates {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

struct Machine {
  Coordinates thread;
  Coordinates block;
  Coordinates block_size;
  Coordinates grid_size;
  unsigned char* dynamic_shared = nullptr;
  unsigned dynamic_shared_bytes = 0;

  void (*sync_block)() = nullptr;
  /// Waits for the whole warp, and gives the word that `lane` brought.
  unsigned (*exchange)(unsigned word, int lane) = nullptr;
  void (*await_inputs)() = nullptr;
};

/// `params` holds the bytes of the kernel's Params.
using Kernel = void (*)(const Machine* machine, const void* params);

}  // namespace emulation
