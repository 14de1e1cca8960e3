# Marks the root for Bazel. The examples in BUILD have no external dependencies to fetch.
