// Package ignition reads an Ignition config of any supported version into one normal form of spec 3.6, in which equal
// meanings are equal values: contents are references (see package content), entries are sorted, and what has no effect
// on a machine is gone. It refuses what a node could not apply safely, and fetches nothing itself.
//
// An update does not treat these entries exactly as Ignition does, because it changes a machine that is in use and must be able
// to undo that. docs/reference/configs.md#differences-from-ignition lists the differences. These are the reasons:
//
//   - A file or link is replaced without overwrite, because its original is kept. A directory is never emptied, because its
//     contents are not the config's.
//   - A link at a directory's path is followed, because /home and /opt are links on ostree.
//   - Parent directories in a home are the user's, because the user's programs must write to ~/.config.
//   - A user's own group is made before all users, like any other group.
//   - Memberships only add up, so that a config cannot take sudo away by omission.
//   - A removed user's home stays, because a rollback must find it.
//   - SSH keys do not go to ~/.ssh/authorized_keys.d/ignition, because few systems read that file.
//   - Units are enabled by links, because no first boot follows to apply a preset. The plan must know every link beforehand,
//     which limits the specifiers in [Install].
//   - Disabling a template keeps its instances' masks, so that no masked unit starts.
//   - An empty drop-in is removed, because that is how a later config withdraws a drop-in in MCO.
//   - A drop-in for every service is masked for Lockstep's own units, because it could stop a rollback.
package ignition
