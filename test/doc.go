// Package test holds the black-box tests. They build the real binaries, run them as processes on loopback, and judge by
// what a user would see: output, exit codes, files, and what the nodes' own hooks logged.
package test
