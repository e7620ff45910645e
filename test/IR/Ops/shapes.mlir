// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%counts: tensor<2xi64>) {
  // CHECK: df.require 2*seq le 512, "too long"
  df.require 2*seq le 512, "too long"
  // CHECK: df.require rows eq seq unless_one [rows], "no broadcast" {assumed}
  df.require rows eq seq unless_one [rows], "no broadcast" {assumed}
  // CHECK: df.bind size(found) = %{{.+}}[1] : tensor<2xi64>
  df.bind size(found) = %counts[1] : tensor<2xi64>
  // CHECK: df.bind value(rest) = seq - size(found)
  df.bind value(rest) = seq - size(found)
  return
}
