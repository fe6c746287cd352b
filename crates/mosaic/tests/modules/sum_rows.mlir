// Each lane adds up a row of the first buffer, and stores the sum in the second.
"builtin.module"() ({
  "func.func"() <{function_type = (!llvm.ptr, !llvm.ptr) -> (), sym_name = "sum_rows_mosaic_gpu"}> ({
  ^bb0(%stream: !llvm.ptr, %table: !llvm.ptr):
    %zero = "arith.constant"() <{value = 0 : index}> : () -> index
    %one = "arith.constant"() <{value = 1 : index}> : () -> index
    %columns = "arith.constant"() <{value = 48 : index}> : () -> index
    %lanes = "arith.constant"() <{value = 128 : index}> : () -> index
    %first = "llvm.load"(%table) : (!llvm.ptr) -> !llvm.ptr
    %x = "builtin.unrealized_conversion_cast"(%first) : (!llvm.ptr) -> memref<128x48xf32>
    %next = "llvm.getelementptr"(%table) <{elem_type = !llvm.ptr, rawConstantIndices = array<i32: 1>}> : (!llvm.ptr) -> !llvm.ptr
    %second = "llvm.load"(%next) : (!llvm.ptr) -> !llvm.ptr
    %y = "builtin.unrealized_conversion_cast"(%second) : (!llvm.ptr) -> memref<128xf32>
    "gpu.launch"(%one, %one, %one, %lanes, %one, %one) <{operandSegmentSizes = array<i32: 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0>}> ({
      %lane = "gpu.thread_id"() <{dimension = #gpu.dim<x>}> : () -> index
      %start = "arith.constant"() <{value = 0.0 : f32}> : () -> f32
      %sum = "scf.for"(%zero, %columns, %one, %start) ({
      ^bb0(%column: index, %so_far: f32):
        %element = "memref.load"(%x, %lane, %column) : (memref<128x48xf32>, index, index) -> f32
        %more = "arith.addf"(%so_far, %element) : (f32, f32) -> f32
        "scf.yield"(%more) : (f32) -> ()
      }) : (index, index, index, f32) -> f32
      "memref.store"(%sum, %y, %lane) : (f32, memref<128xf32>, index) -> ()
      "gpu.terminator"() : () -> ()
    }) : (index, index, index, index, index, index) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
