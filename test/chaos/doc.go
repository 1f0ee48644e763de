// Package chaos rolls changes out over real processes while it kills, freezes and partitions them, and then judges the
// run by what the nodes logged. Its tests have the build tag external.
package chaos
