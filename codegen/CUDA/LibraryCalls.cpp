#include "codegen/CUDA/LibraryCalls.h"

#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

static_assert(maxCudnnSpatialRank == DF_MAX_SPATIAL_RANK);

static DfCell encodeCell(Cell cell) {
  switch (cell) {
  case Cell::Tanh:
    return DF_CELL_TANH;
  case Cell::Lstm:
    return DF_CELL_LSTM;
  case Cell::Gru:
    return DF_CELL_GRU;
  }
  llvm_unreachable("unknown cell");
}

void EncodedCall::begin(DfRoutine ownRoutine, size_t bytes) {
  routine = ownRoutine;
  structBytes = bytes;
  words.assign(bytes / 8, Dim(0));
}

void EncodedCall::setNumbers(size_t field, ArrayRef<Dim> numbers) {
  for (auto [position, number] : llvm::enumerate(numbers))
    setNumber(field + 8 * position, number);
}

void EncodedCall::setDouble(size_t field, mlir::FloatAttr number) {
  if (number)
    setNumber(field, llvm::bit_cast<int64_t>(number.getValueAsDouble()));
}

void EncodedCall::setBuffer(size_t field, Value tensor) {
  if (tensor)
    words[field / 8] = ElementAddress{tensor, 0};
}

ArrayRef<Dim> EncodedCall::setView(size_t field, Value tensor, DimsAttr view) {
  words[field / 8] = ElementAddress{tensor, view ? view.getDims().front() : 0};
  return view ? view.getDims().drop_front() : ArrayRef<Dim>();
}

void EncodedCall::setBufferArray(size_t field, ValueRange tensors) {
  words[field / 8] = WordAddress{words.size()};
  for (Value tensor : tensors)
    words.emplace_back(ElementAddress{tensor, 0});
}

void EncodedCall::setStates(size_t hiddenField, size_t cellField, ValueRange states) {
  setBuffer(hiddenField, states[0]);
  if (states.size() > 1)
    setBuffer(cellField, states[1]);
}

void EncodedCall::encodeMatMul(CublasMatMulOp op) {
  begin(DF_MATMUL, sizeof(DfMatMulCall));
  setNumbers(offsetof(DfMatMulCall, lhs_strides),
             setView(offsetof(DfMatMulCall, lhs), op.getLhs(), op.getLhsViewAttr()));
  setNumbers(offsetof(DfMatMulCall, rhs_strides),
             setView(offsetof(DfMatMulCall, rhs), op.getRhs(), op.getRhsViewAttr()));
  setBuffer(offsetof(DfMatMulCall, residual), op.getResidual());
  setBuffer(offsetof(DfMatMulCall, bias), op.getBias());
  setBuffer(offsetof(DfMatMulCall, result), op.getResult());
  setNumber(offsetof(DfMatMulCall, element_type), getOnnxNumber(op.getType()));
  setNumber(offsetof(DfMatMulCall, allow_tf32), op.getTf32());
  ArrayRef<Dim> sizes = op.getSizes().getDims();
  setNumber(offsetof(DfMatMulCall, batches), sizes[0]);
  setNumber(offsetof(DfMatMulCall, m), sizes[1]);
  setNumber(offsetof(DfMatMulCall, n), sizes[2]);
  setNumber(offsetof(DfMatMulCall, k), sizes[3]);
  setNumber(offsetof(DfMatMulCall, transpose_lhs), op.getTransposeLhs());
  setNumber(offsetof(DfMatMulCall, transpose_rhs), op.getTransposeRhs());
  setNumber(offsetof(DfMatMulCall, activation),
            int64_t(op.getGeluTanh() ? DF_GELU_TANH : DF_NO_ACTIVATION));
}

void EncodedCall::encodeConv(DfRoutine ownRoutine, auto op, Value input, Value filter,
                             Value output) {
  begin(ownRoutine, sizeof(DfConvCall));
  setBuffer(offsetof(DfConvCall, input), input);
  setBuffer(offsetof(DfConvCall, filter), filter);
  setBuffer(offsetof(DfConvCall, output), output);
  setNumber(offsetof(DfConvCall, element_type), getOnnxNumber(input.getType()));
  setNumber(offsetof(DfConvCall, allow_tf32), op.getTf32());
  WindowAttr window = op.getWindow();
  setNumber(offsetof(DfConvCall, spatial_rank), int64_t(window.getRank()));
  bool hasChannelsFirst = op.getChannelsFirst();
  setNumber(offsetof(DfConvCall, channels_first), hasChannelsFirst);
  setNumbers(offsetof(DfConvCall, input_shape), getChannelsLastShape(input, hasChannelsFirst));
  setNumbers(offsetof(DfConvCall, filter_shape), getChannelsLastShape(filter, hasChannelsFirst));
  setNumbers(offsetof(DfConvCall, output_shape), getChannelsLastShape(output, hasChannelsFirst));
  setNumbers(offsetof(DfConvCall, stride), Shape(window.getStride()));
  setNumbers(offsetof(DfConvCall, dilation), Shape(window.getDilation()));
  setNumbers(offsetof(DfConvCall, pad_low), window.getLow());
  setNumbers(offsetof(DfConvCall, pad_high), window.getHigh());
}

/// Sets the fields that both routines have.
void EncodedCall::encodeAttention(DfRoutine ownRoutine, auto op) {
  begin(ownRoutine, sizeof(DfAttentionCall));
  setNumbers(offsetof(DfAttentionCall, query_strides),
             setView(offsetof(DfAttentionCall, queries), op.getQueries(), op.getQueryView()));
  setNumbers(offsetof(DfAttentionCall, key_strides),
             setView(offsetof(DfAttentionCall, keys), op.getKeys(), op.getKeyView()));
  setNumbers(offsetof(DfAttentionCall, value_strides),
             setView(offsetof(DfAttentionCall, values), op.getValues(), op.getValueView()));
  setBuffer(offsetof(DfAttentionCall, bias), op.getBias());
  setBuffer(offsetof(DfAttentionCall, seed), op.getSeed());
  setBuffer(offsetof(DfAttentionCall, output), op.getOutput());
  setBuffer(offsetof(DfAttentionCall, statistics), op.getStatistics());
  setNumber(offsetof(DfAttentionCall, element_type), getOnnxNumber(op.getOutput().getType()));
  // The struct has the seven sizes in the op's order.
  setNumbers(offsetof(DfAttentionCall, batch), op.getSizes().getDims());
  if (op.getBias())
    setNumbers(offsetof(DfAttentionCall, bias_shape), getShape(op.getBias()));
  setNumber(offsetof(DfAttentionCall, is_causal), op.getCausal());
  setDouble(offsetof(DfAttentionCall, scale), op.getScaleAttr());
  setDouble(offsetof(DfAttentionCall, dropout_ratio), op.getRatioAttr());
}

void EncodedCall::encodeDropout(DfRoutine ownRoutine, auto op) {
  begin(ownRoutine, sizeof(DfDropoutCall));
  setBuffer(offsetof(DfDropoutCall, input), op.getInput());
  setBuffer(offsetof(DfDropoutCall, output), op.getOutput());
  setBuffer(offsetof(DfDropoutCall, reserve), op.getReserve());
  setNumber(offsetof(DfDropoutCall, element_type), getOnnxNumber(op.getInput().getType()));
  setNumber(offsetof(DfDropoutCall, count), getElementCount(op.getInput()));
  setDouble(offsetof(DfDropoutCall, ratio), op.getRatioAttr());
}

/// Sets the fields that both routines have. `weights` are the layers' weights or their gradients.
void EncodedCall::encodeRnn(DfRoutine ownRoutine, auto op, ValueRange weights) {
  begin(ownRoutine, sizeof(DfRnnCall));
  setBuffer(offsetof(DfRnnCall, input), op.getInput());
  setStates(offsetof(DfRnnCall, initial_hidden), offsetof(DfRnnCall, initial_cell),
            op.getInitial());
  setBuffer(offsetof(DfRnnCall, output), op.getOutput());
  setNumber(offsetof(DfRnnCall, element_type), getOnnxNumber(op.getInput().getType()));
  setNumber(offsetof(DfRnnCall, allow_tf32), op.getTf32());
  setNumber(offsetof(DfRnnCall, cell), int64_t(encodeCell(op.getCell())));
  Shape input = getShape(op.getInput()), recurrence = getShape(weights[1]);
  setNumber(offsetof(DfRnnCall, steps), input[0]);
  setNumber(offsetof(DfRnnCall, batch), input[1]);
  setNumber(offsetof(DfRnnCall, features), input[2]);
  setNumber(offsetof(DfRnnCall, layer_count), int64_t(weights.size() / 3));
  setNumber(offsetof(DfRnnCall, directions), recurrence.front());
  setNumber(offsetof(DfRnnCall, hidden), recurrence.back());
  setNumber(offsetof(DfRnnCall, site), int64_t(op.getSite()));
  setDouble(offsetof(DfRnnCall, dropout_ratio), op.getRatioAttr());
  setNumber(offsetof(DfRnnCall, seed), int64_t(op.getSeed()));
}

EncodedCall::EncodedCall(LibraryCallOp op) {
  TypeSwitch<Operation *>(op)
      .Case([&](CublasMatMulOp call) { encodeMatMul(call); })
      .Case([&](CudnnConvOp call) {
        encodeConv(DF_CONV, call, call.getInput(), call.getFilter(), call.getResult());
        setBuffer(offsetof(DfConvCall, bias), call.getBias());
        setBuffer(offsetof(DfConvCall, residual), call.getResidual());
        setNumber(offsetof(DfConvCall, has_relu), call.getRelu());
      })
      .Case([&](CudnnConvTransposeOp call) {
        encodeConv(DF_CONV_TRANSPOSE, call, call.getResult(), call.getFilter(), call.getInput());
      })
      .Case([&](CudnnFilterGradientOp call) {
        encodeConv(DF_FILTER_GRADIENT, call, call.getInput(), call.getResult(), call.getGradient());
      })
      .Case([&](CudnnAttentionOp call) { encodeAttention(DF_ATTENTION, call); })
      .Case([&](CudnnAttentionGradientOp call) {
        encodeAttention(DF_ATTENTION_GRADIENT, call);
        setBuffer(offsetof(DfAttentionCall, output_gradient), call.getGradient());
        setBuffer(offsetof(DfAttentionCall, queries_gradient), call.getQueriesGradient());
        setBuffer(offsetof(DfAttentionCall, keys_gradient), call.getKeysGradient());
        setBuffer(offsetof(DfAttentionCall, values_gradient), call.getValuesGradient());
      })
      .Case([&](CudnnDropoutOp call) {
        encodeDropout(DF_DROPOUT, call);
        setNumber(offsetof(DfDropoutCall, seed), int64_t(call.getSeed()));
      })
      .Case([&](CudnnDropoutGradientOp call) { encodeDropout(DF_DROPOUT_GRADIENT, call); })
      .Case([&](CudnnRnnOp call) {
        encodeRnn(DF_RNN, call, call.getWeights());
        setBufferArray(offsetof(DfRnnCall, layers), call.getWeights());
        setStates(offsetof(DfRnnCall, final_hidden), offsetof(DfRnnCall, final_cell),
                  call.getLast());
        setNumber(offsetof(DfRnnCall, keeps_reserve), call.getKeepsReserve());
      })
      .Case([&](CudnnRnnGradientOp call) {
        encodeRnn(DF_RNN_GRADIENT, call, call.getWeightGradients());
        setBuffer(offsetof(DfRnnCall, output_gradient), call.getOutputGradient());
        setStates(offsetof(DfRnnCall, final_hidden_gradient),
                  offsetof(DfRnnCall, final_cell_gradient), call.getLastGradients());
        setBuffer(offsetof(DfRnnCall, input_gradient), call.getInputGradient());
        setStates(offsetof(DfRnnCall, initial_hidden_gradient),
                  offsetof(DfRnnCall, initial_cell_gradient), call.getInitialGradients());
        setBufferArray(offsetof(DfRnnCall, layer_gradients), call.getWeightGradients());
        setNumber(offsetof(DfRnnCall, keeps_reserve), 1);
      })
      .DefaultUnreachable("a library call has no encoder");
}

void EncodedCall::store(HostCode &code, Value destination,
                        function_ref<Value(Value)> getAddress) const {
  for (auto [position, word] : llvm::enumerate(words)) {
    Value value;
    if (const auto *number = std::get_if<Dim>(&word))
      value = code.emit(*number);
    else if (const auto *element = std::get_if<ElementAddress>(&word))
      value =
          code.advance(getAddress(element->tensor),
                       code.emit(element->position * getElementBytes(element->tensor.getType())));
    else
      value = code.advance(destination, code.constant(8 * std::get<WordAddress>(word).position));
    code.store(value, destination, 8 * position);
  }
}

} // namespace dropforge
