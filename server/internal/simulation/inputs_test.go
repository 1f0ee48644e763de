package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/session"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// In a run with inputs, every config's files hold the node's value, its zone and this secret.
const secretName = "db"

// badInput is a value or a secret with which the service fails its health check.
const badInput = "bad"

var needs = &record.Needs{Templates: true, Labels: []string{"zone"}, Secrets: []*record.SecretUse{{Name: secretName}}}

// inputWitness is what the operator has set, as the checks remember it.
type inputWitness struct {
	withInputs bool
	// secrets are the present values by holder, and valueOf has every value that there has been, by version.
	secrets map[fleet.Holder]string
	valueOf map[string]string
	// failedOn has the want of each failure.
	failedOn map[failure]string
	// tried has the nodes that were granted a config, or took their first in a pool, since the pool last passed its steps.
	tried      map[string]bool
	lastProven map[string]string
}

func newInputWitness(withInputs bool) inputWitness {
	return inputWitness{
		withInputs: withInputs, secrets: map[fleet.Holder]string{}, valueOf: map[string]string{},
		failedOn: map[failure]string{}, tried: map[string]bool{}, lastProven: map[string]string{},
	}
}

func content(config, value, zone, secret string) string {
	return strings.Join([]string{config, value, zone, secret}, "/")
}

// contentOf returns what the files of a want hold.
func (r *run) contentOf(hash string) string { return cmp.Or(r.configs[hash].Content, hash) }

// due returns what a node's files should hold, by what the operator has said. It takes nothing from the node's want.
func (r *run) due(f *fleet.Fleet, n *fleet.Node) string {
	pool := f.Head.Pools[n.Pool]
	if !r.withInputs {
		return pool.GetTarget().GetHash()
	}
	secret := cmp.Or(r.secrets[fleet.Holder{Node: n.GetName()}], r.secrets[fleet.Holder{Pool: n.Pool}])
	return content(pool.GetTarget().GetHash(), r.nodeValues(pool)[n.GetName()], n.GetLabels()["zone"], secret)
}

func (r *run) nodeValues(pool *record.Pool) map[string]string {
	values, _ := r.blobs[pool.GetNodeValues().GetDigest()].(*record.NodeValues)
	return values.GetByNode()
}

// Expand implements sim.Surroundings. The server is asked for the secret as a session asks it.
func (r *run) Expand(node, hash string, in *pb.Inputs) (err error) {
	if !r.withInputs {
		return nil
	}
	r.truth.Peek(func(f *fleet.Fleet) {
		if n := f.Nodes[node]; n == nil {
			err = errDeleted
		} else {
			_, err = session.Secret(f, n, &pb.SecretVersion{Name: secretName, Version: in.GetSecrets()[secretName]})
		}
	})
	if err != nil {
		return errors.New("the secret was refused")
	}
	if in.GetNode() != node {
		r.Violatef("P10: %s got the inputs of %q", node, in.GetNode())
	}
	config, secret := r.configs[fleet.ConfigHash(hash)], r.valueOf[in.GetSecrets()[secretName]]
	config.Content = content(fleet.ConfigHash(hash), in.GetValues(), in.GetLabels()["zone"], secret)
	if config.Flaw == sim.Sound && (in.GetValues() == badInput || secret == badInput) {
		config.Flaw, config.Cost = sim.Unhealthy, max(config.Cost, pb.Cost_COST_RESTART)
	}
	if known, seen := r.configs[hash]; seen && known != config {
		r.Violatef("P3: one want stands for both %s and %s", known.Content, config.Content)
	}
	r.configs[hash], r.configs[config.Content] = config, config
	return nil
}

// noteSecret follows a commit that has changed a holder's secret.
func (r *run) noteSecret(h fleet.Holder, value string) {
	r.secrets[h] = value
	r.truth.Peek(func(f *fleet.Fleet) {
		if secret := f.Secrets[h][secretName]; secret != nil {
			r.valueOf[secret.GetVersion()] = value
		}
	})
}

// giveFirstSecrets gives each pool a secret before any server runs.
func (r *run) giveFirstSecrets() {
	for _, pool := range pools {
		h := fleet.Holder{Pool: pool}
		txn, _ := r.truth.Prepare(sim.Epoch, func(_ *fleet.Fleet, tx *state.Tx) error {
			tx.PutSecret(h, secretName, []byte("0"), "ann")
			return nil
		})
		r.commit(txn, cause{kind: byOperator, then: func() { r.noteSecret(h, "0") }})
	}
}

// setSecret deletes the secret if the value is empty.
func (r *run) setSecret(h fleet.Holder, value string) {
	r.act(fmt.Sprintf("sets the secret of %s to %q", h, value), "", func() { r.noteSecret(h, value) }, func(o operate.Operator) error {
		switch {
		case h.Node != "" && o.Fleet.Nodes[h.Node] == nil:
		case value == "":
			o.Tx.DeleteSecret(h, secretName)
		default:
			o.Tx.PutSecret(h, secretName, []byte(value), o.Name)
		}
		return nil
	})
}

// setValues is what an apply makes of new values for some nodes.
func (r *run) setValues(pool, value string, names ...string) {
	r.apply(fmt.Sprintf("gives %v of %s the value %s", names, pool, value), func(c *record.Catalog) {
		rec, values := c.GetPools()[slices.Index(pools, pool)], map[string]string{}
		maps.Copy(values, r.nodeValues(rec))
		for _, name := range names {
			values[name] = value
		}
		digest := strconv.Itoa(len(r.blobs))
		r.blobs[digest], rec.NodeValues = &record.NodeValues{ByNode: values}, &pb.Blob{Digest: digest}
		if len(names) > 1 {
			rec.ValuesMark = digest
		}
	})
}

// changeInputs draws on few values, so that many a change alters only some nodes, or none.
func (r *run) changeInputs() {
	pool, name, value := sim.Pick(r.World, pools...), sim.Pick(r.World, r.names...), sim.Pick(r.World, "0", "0", "1", "1", "2", badInput)
	switch r.IntN(6) {
	case 0, 1:
		r.setSecret(fleet.Holder{Pool: pool}, value)
	case 2:
		r.setSecret(fleet.Holder{Node: name}, sim.Pick(r.World, value, value, ""))
	case 3, 4:
		r.setValues(pool, value, name)
	case 5:
		r.setValues(pool, value, name, sim.Pick(r.World, r.names...))
	}
}

// mendInputs replaces the bad values and secrets.
func (r *run) mendInputs(f *fleet.Fleet) {
	for _, pool := range pools {
		if h := (fleet.Holder{Pool: pool}); r.secrets[h] == badInput {
			r.setSecret(h, "1")
		}
		for _, name := range r.names {
			if r.nodeValues(f.Head.Pools[pool])[name] == badInput {
				r.setValues(pool, "1", name)
			}
		}
	}
	for _, name := range r.names {
		if h := (fleet.Holder{Node: name}); r.secrets[h] == badInput {
			r.setSecret(h, "1")
		}
	}
}

// checkInputs follows a commit. No node is granted, or counts as having, anything but what the operator has last said: no other
// node's value, and no secret that has been replaced (P9, P10).
func (r *run) checkInputs(f *fleet.Fleet, granted []*fleet.Node) {
	for _, name := range r.names {
		switch n := f.Nodes[name]; {
		case n == nil:
			delete(r.secrets, fleet.Holder{Node: name})
			if f.Secrets[fleet.Holder{Node: name}] != nil {
				r.Violatef("P10: the secret of %s has outlasted the node", name)
			}
		case n.Pool == "":
		case slices.Contains(granted, n) && r.contentOf(n.GetAttempt().GetTarget().GetHash()) != r.due(f, n):
			r.Violatef("P10: %s was granted %s in place of %s", name, r.contentOf(n.GetAttempt().GetTarget().GetHash()), r.due(f, n))
		case hasTarget(f, n) && r.contentOf(n.GetCurrent().GetHash()) != r.due(f, n):
			r.Violatef("P3: %s counts as updated with %s in place of %s", name, r.contentOf(n.GetCurrent().GetHash()), r.due(f, n))
		}
	}
	for _, pool := range pools {
		if proven := f.Progress[pool].GetProvenHash(); proven != r.lastProven[pool] {
			r.lastProven[pool] = proven
			maps.DeleteFunc(r.tried, func(name string, _ bool) bool { return f.Members(pool)[name] != nil && f.Nodes[name].GetSlot() == nil })
		}
	}
}

// noteTrial follows one write of a node's record.
func (r *run) noteTrial(old, now *fleet.Node) {
	moved := old.GetCurrent().GetHash() != now.GetCurrent().GetHash()
	if old.Pool != now.Pool || moved && (old.GetSlot() != nil || fleet.RenderedFor(old.GetCurrent()) != now.Pool) {
		r.tried[now.GetName()] = true
	}
}

// wantsAnother says whether a node that has failed on its pool's target has had other inputs since, and so may try again.
func (r *run) wantsAnother(f *fleet.Fleet, key failure) bool {
	n := f.Members(key.Pool)[key.node]
	return key.Patch == "" && n != nil && key.Latch == f.Latch(key.Pool) && r.failedOn[key] != f.Want(n).GetHash()
}

// forgive forgets a node's failure on its pool's target, if the store has.
func (r *run) forgive(name string) {
	r.truth.Peek(func(f *fleet.Fleet) {
		maps.DeleteFunc(r.failures, func(key failure, _ bool) bool { return key.node == name && f.Failures[key.Latch][name] == nil })
	})
}

// unaltered says whether a node has arrived, and the steps take no notice of it. The commit that passes the last step ends the
// trial of every canary, which must still be judged as one.
func (r *run) unaltered(f *fleet.Fleet, n *fleet.Node) bool {
	wasOnTrial := n.GetTrial().GetOpen() && n.GetTrial().GetProvenHash() == r.lastProven[n.Pool]
	return !f.Task(n.Pool).HasSteps() && arrived(f, n) && f.RolloutNode(n, n.Pool).Unaltered && !wasOnTrial
}

// standsIn says whether a node has arrived with inputs of its own, and so leaves its place in a step to another.
func standsIn(f *fleet.Fleet, n *fleet.Node) bool {
	return !f.Task(n.Pool).HasSteps() && arrived(f, n) && n.GetTrial().GetOwnInputs()
}
