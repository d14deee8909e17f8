kiln_add_module(ir
  SOURCES builder.cpp evaluate.cpp evaluation_cost.cpp graph.cpp op.cpp op_fields.cpp parser.cpp printer.cpp
          recipes.cpp scalar_eval.cpp scalar_fn.cpp sparsity.cpp symbolic_contents.cpp type_rules.cpp verify.cpp
          reference/elementwise.cpp reference/indexing.cpp reference/movement.cpp reference/products.cpp
          reference/rows.cpp reference/selection.cpp reference/strided.cpp reference/windows.cpp
  USES shape)
