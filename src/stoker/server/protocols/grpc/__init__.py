"""The Open Inference Protocol (KServe v2) over gRPC, for embedders, rerankers and tensor scorers."""
