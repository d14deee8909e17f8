kiln_add_module(network
  SOURCES inputs.cpp io_format.cpp lower.cpp network.cpp order.cpp scope.cpp type_inference.cpp weights.cpp
  USES plugin ops)
