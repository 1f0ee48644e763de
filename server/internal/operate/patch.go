package operate

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

const (
	// maxPatchedPools is as many as one transaction can change.
	maxPatchedPools = 24
	// maxNamedPackages bounds what each of a pool's nodes is sent.
	maxNamedPackages = 100
)

// CheckPatch refuses a request that could be right for no fleet.
func CheckPatch(req *pb.PatchPoolsRequest) error {
	chooses := req.GetSecurity() || len(req.GetPackages()) > 0 || req.GetAllowIrreversible()
	switch {
	case len(req.GetPools()) == 0 || len(req.GetPools()) > maxPatchedPools:
		return status.Errorf(codes.InvalidArgument, "a patch is for 1 to %d pools", maxPatchedPools)
	case len(req.GetPackages()) > maxNamedPackages:
		return status.Errorf(codes.InvalidArgument, "a patch names at most %d packages; name none to upgrade them all", maxNamedPackages)
	case req.GetCancel() && req.GetUndo():
		return status.Error(codes.InvalidArgument, "an undo also cancels the patch; leave out --cancel")
	case (req.GetCancel() || req.GetUndo()) && chooses:
		return status.Error(codes.InvalidArgument,
			"--cancel and --undo are for the whole patch; leave out --security, --package and --allow-irreversible")
	}
	for _, name := range req.GetPackages() {
		if err := pkgname.Check(name); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return nil
}

// PoolsOf returns the pools that a request names, in order and each once.
func PoolsOf(req *pb.PatchPoolsRequest) []string { return sortedSet(req.GetPools()) }

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// patchesFor returns what a request would have each of its pools do. They share one new id.
func (o Operator) patchesFor(req *pb.PatchPoolsRequest) (id string, byPool map[string]*pb.Patch, err error) {
	id, byPool = strconv.FormatInt(o.Tx.Sequence(), 36), map[string]*pb.Patch{}
	for _, pool := range PoolsOf(req) {
		last := o.Fleet.Progress[pool].GetLastPatch()
		switch {
		case o.Fleet.Target(pool) == nil:
			return "", nil, status.Errorf(codes.FailedPrecondition, "pool %s has no target yet, so its nodes make no attempts", pool)
		case req.GetUndo() && last == "":
			return "", nil, status.Errorf(codes.FailedPrecondition, "pool %s has had no patch, so there is none to undo", pool)
		case req.GetUndo():
			byPool[pool] = &pb.Patch{Id: id, Undo: last}
		default:
			byPool[pool] = &pb.Patch{
				Id: id, Security: req.GetSecurity(), Packages: sortedSet(req.GetPackages()), AllowIrreversible: req.GetAllowIrreversible(),
			}
		}
	}
	return id, byPool, nil
}

// Survey asks nodes what a checked request would do, and returns the survey's id. It fills in the record's patches.
func (o Operator) Survey(req *pb.PatchPoolsRequest, survey *record.Survey) (id string, err error) {
	if id, survey.Patches, err = o.patchesFor(req); err == nil {
		o.Tx.PutSurvey(id, survey)
	}
	return id, err
}

// Patch starts, cancels or undoes a patch, as a checked request says. It returns the other pools whose patch it cancelled.
func (o Operator) Patch(req *pb.PatchPoolsRequest) (alsoCancelled []string, err error) {
	pools := PoolsOf(req)
	for _, pool := range pools {
		o.Tx.RequirePool(pool)
		if err := o.mayPatch(req, pool); err != nil {
			return nil, err
		}
	}
	var patches map[string]*pb.Patch
	if !req.GetCancel() {
		if _, patches, err = o.patchesFor(req); err != nil {
			return nil, err
		}
	}
	if req.GetCancel() || req.GetUndo() {
		// Those pools wait only for these to finish, and would then take a patch that has been given up.
		alsoCancelled = o.followers(pools)
	} else {
		o.Tx.EndVersions(func(r *record.RolloutVersions) bool {
			return r.GetPatch() == "" && slices.ContainsFunc(pools, func(pool string) bool { return o.Fleet.Chained(pool, r.GetPool()) })
		})
	}
	if len(pools)+len(alsoCancelled) > maxPatchedPools {
		return nil, status.Errorf(codes.InvalidArgument, "that would change more than %d pools; name fewer at a time", maxPatchedPools)
	}
	for _, pool := range slices.Concat(pools, alsoCancelled) {
		o.Tx.EditProgress(pool, func(p *record.Progress) {
			if p.Patch = patches[pool]; p.GetPatch() == nil {
				return
			}
			p.Reboot, p.RebootTime = nil, nil
			if !req.GetUndo() {
				p.LastPatch = p.GetPatch().GetId()
			}
		})
	}
	o.Tx.Audit(o.Name, text.Clip(describePatch(req, alsoCancelled), 1024))
	return alsoCancelled, nil
}

func (o Operator) mayPatch(req *pb.PatchPoolsRequest, pool string) error {
	patch := o.Fleet.Progress[pool].GetPatch()
	if req.GetCancel() {
		// Part of the pools may have finished, and the command that started the patch should still cancel it.
		if !slices.ContainsFunc(req.GetPools(), func(name string) bool { return o.Fleet.Progress[name].GetPatch() != nil }) {
			return status.Errorf(codes.FailedPrecondition, "pool %s has no patch under way", pool)
		}
		return nil
	}
	if req.GetUndo() && patch != nil && patch.GetUndo() == "" {
		return nil
	}
	return o.checkNoTask(pool)
}

// checkNoTask refuses a pool that is busy with a rolling reboot or a patch. What every node has done may be replaced
// before its last step has passed, unless other pools wait for that step to prove the patch.
func (o Operator) checkNoTask(pool string) error {
	progress := o.Fleet.Progress[pool]
	_, d := o.Fleet.Decide(pool, o.Tx.Now)
	done := d.Reason == rollout.Complete
	switch {
	case progress.GetReboot() != nil && !done:
		return status.Errorf(codes.FailedPrecondition,
			"pool %[1]s has a rolling reboot under way; wait for it, or run `lockstep rollout reboot %[1]s --cancel`", pool)
	case progress.GetPatch() != nil && (!done || !d.Finished && len(o.followers([]string{pool})) > 0):
		return status.Errorf(codes.FailedPrecondition,
			"pool %[1]s has a patch under way; wait for it, or run `lockstep rollout patch %[1]s --cancel`", pool)
	}
	return nil
}

// followers returns the other pools that come after some pools, and have the last patch of those under way.
func (o Operator) followers(pools []string) (found []string) {
	for _, pool := range pools {
		last := o.Fleet.Progress[pool].GetLastPatch()
		for _, later := range o.Fleet.Downstream(pool) {
			if last != "" && o.Fleet.Progress[later].GetPatch().GetId() == last && !slices.Contains(pools, later) {
				found = append(found, later)
			}
		}
	}
	return sortedSet(found)
}

func describePatch(req *pb.PatchPoolsRequest, alsoCancelled []string) string {
	action := "patch "
	switch {
	case req.GetCancel():
		action = "cancel the patch of "
	case req.GetUndo():
		action = "undo the patch of "
	}
	action += poolList(PoolsOf(req))
	if req.GetSecurity() {
		action += ", for security only"
	}
	if req.GetAllowIrreversible() {
		action += ", even where that cannot be rolled back"
	}
	if len(req.GetPackages()) > 0 {
		action += ": " + strings.Join(sortedSet(req.GetPackages()), ", ")
	}
	if len(alsoCancelled) > 0 {
		action += ", and cancel it in " + poolList(alsoCancelled)
	}
	return action
}

func poolList(pools []string) string {
	if len(pools) == 1 {
		return "pool " + pools[0]
	}
	return "pools " + strings.Join(pools, ", ")
}
