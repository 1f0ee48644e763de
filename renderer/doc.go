// Package renderer reads users' MachineConfig and MachineConfigPool files, and merges a pool's configs into the one
// rendered config that its machines run.
//
// [Read] turns files into objects, [Select] picks a pool's configs, and [Render] merges them. Each is a function of its
// arguments: the package uses no network, clock or file system. Diagnostics never quote file contents, password hashes
// or keys, so they may be logged and shown to anyone who may see the paths.
package renderer
