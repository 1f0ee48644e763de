// Package accounts is a real host's users, groups and SSH keys. It reads the account files itself, changes them only
// through shadow-utils, and asks sshd where keys belong. It deletes no home, and follows no link that a user could place.
//
// Groups are made before users. Password hashes reach the tools on standard input only, and are stored as they are, even where
// chpasswd from shadow 4.19 or later does not take them for hashes.
//
// A step that is killed and repeated ends as it would have, and the lock files that a killed tool left are removed. The tests
// stop steps at rising times, and play a tool that is killed between two of its files with a wrapper that puts the later files
// back.
package accounts
