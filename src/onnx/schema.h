// The part of onnx.proto that Bitfold reads and writes: the field numbers of each message.
#pragma once

#include <cstdint>

namespace bitfold::onnx {

enum class ModelField : uint32_t {
  kIrVersion = 1,
  kProducerName = 2,
  kDomain = 4,
  kModelVersion = 5,
  kDocString = 6,
  kGraph = 7,
  kOpsetImport = 8,
  kMetadata = 14,
  kFunctions = 25,
};

enum class FunctionField : uint32_t {
  kName = 1,
  kInput = 4,
  kOutput = 5,
  kNode = 7,
  kOpsetImport = 9,
  kDomain = 10,
  kDefault = 11,
  kOverload = 13,
};

enum class OpsetField : uint32_t { kDomain = 1, kVersion = 2 };

/// StringStringEntryProto.
enum class EntryField : uint32_t { kKey = 1, kValue = 2 };

enum class GraphField : uint32_t {
  kNode = 1,
  kName = 2,
  kInitializer = 5,
  kDocString = 10,
  kInput = 11,
  kOutput = 12,
  kSparseInitializer = 15,
};

enum class NodeField : uint32_t {
  kInput = 1,
  kOutput = 2,
  kName = 3,
  kOpType = 4,
  kAttribute = 5,
  kDomain = 7,
  kOverload = 8,
};

enum class AttributeField : uint32_t {
  kName = 1,
  kFloat = 2,
  kInt = 3,
  kString = 4,
  kTensor = 5,
  kGraph = 6,
  kFloats = 7,
  kInts = 8,
  kStrings = 9,
  kType = 20,
  kReference = 21,
};

/// The values of AttributeField::kType.
enum class AttributeType : int32_t {
  kUndefined = 0,
  kFloat = 1,
  kInt = 2,
  kString = 3,
  kTensor = 4,
  kGraph = 5,
  kFloats = 6,
  kInts = 7,
  kStrings = 8,
};

enum class TensorField : uint32_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kDocString = 12,
  kExternalData = 13,
  kDataLocation = 14,
};

enum class ValueInfoField : uint32_t { kName = 1, kType = 2, kDocString = 3 };
enum class TypeField : uint32_t { kTensorType = 1 };
enum class TensorTypeField : uint32_t { kElementType = 1, kShape = 2 };
enum class ShapeField : uint32_t { kDim = 1 };
enum class DimField : uint32_t { kValue = 1, kParam = 2 };

}  // namespace bitfold::onnx
