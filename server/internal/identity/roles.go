package identity

import (
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
)

// callers says who may call a method.
type callers struct {
	// least is the lowest role of a user who may. With none, no user may.
	least pki.Role
	// byPool means that the method keeps to its caller's access.Scope. A confined user may call no other.
	byPool bool
	nodes  bool
}

var (
	viewers        = callers{least: pki.Viewer, byPool: true}
	operators      = callers{least: pki.Operator, byPool: true}
	editors        = callers{least: pki.Editor, byPool: true}
	fleetViewers   = callers{least: pki.Viewer}
	fleetOperators = callers{least: pki.Operator}
	admins         = callers{least: pki.Admin}
	nodes          = callers{nodes: true}
	members        = callers{least: pki.Viewer, byPool: true, nodes: true}
)

// roles says who may call each method. One that is not here cannot be called, except Join, which needs no certificate.
var roles = map[string]callers{
	pb.AdminService_Plan_FullMethodName:             viewers,
	pb.AdminService_PlanStream_FullMethodName:       viewers,
	pb.AdminService_ListRevisions_FullMethodName:    viewers,
	pb.AdminService_DiffRevision_FullMethodName:     viewers,
	pb.AdminService_ListConfigs_FullMethodName:      viewers,
	pb.AdminService_ListRendered_FullMethodName:     viewers,
	pb.AdminService_ListSecrets_FullMethodName:      viewers,
	pb.AdminService_ListPools_FullMethodName:        viewers,
	pb.AdminService_WatchPools_FullMethodName:       viewers,
	pb.AdminService_ListNodes_FullMethodName:        viewers,
	pb.AdminService_WatchNodes_FullMethodName:       viewers,
	pb.AdminService_ListPackages_FullMethodName:     viewers,
	pb.AdminService_ListEvents_FullMethodName:       viewers,
	pb.AdminService_WatchEvents_FullMethodName:      viewers,
	pb.AdminService_ListAuditRecords_FullMethodName: viewers,
	pb.AdminService_GetCaller_FullMethodName:        viewers,
	pb.AdminService_GetVersion_FullMethodName:       viewers,

	pb.AdminService_GetMetrics_FullMethodName: fleetViewers,

	pb.AdminService_PausePool_FullMethodName:   operators,
	pb.AdminService_ResumePool_FullMethodName:  operators,
	pb.AdminService_RetryPool_FullMethodName:   operators,
	pb.AdminService_ApprovePool_FullMethodName: operators,
	pb.AdminService_RebootPool_FullMethodName:  operators,
	pb.AdminService_PatchPools_FullMethodName:  operators,
	pb.AdminService_SurveyPools_FullMethodName: operators,
	pb.AdminService_LabelNode_FullMethodName:   operators,
	pb.AdminService_RetryNode_FullMethodName:   operators,
	pb.AdminService_HoldNode_FullMethodName:    operators,
	pb.AdminService_UnholdNode_FullMethodName:  operators,
	pb.AdminService_ReleaseNode_FullMethodName: operators,
	pb.AdminService_SkipDrain_FullMethodName:   operators,
	pb.AdminService_RepairNode_FullMethodName:  operators,
	pb.AdminService_GetNodeLogs_FullMethodName: editors,
	pb.AdminService_DiffNode_FullMethodName:    editors,
	pb.AdminService_DeleteNode_FullMethodName:  operators,

	pb.AdminService_RevokeKeys_FullMethodName: fleetOperators,
	pb.AdminService_ListKeys_FullMethodName:   fleetOperators,

	pb.AdminService_Apply_FullMethodName:           editors,
	pb.AdminService_ApplyStream_FullMethodName:     editors,
	pb.AdminService_DeleteConfig_FullMethodName:    editors,
	pb.AdminService_DeletePool_FullMethodName:      editors,
	pb.AdminService_Undo_FullMethodName:            editors,
	pb.AdminService_UndoConfigs_FullMethodName:     editors,
	pb.AdminService_PlanUndo_FullMethodName:        editors,
	pb.AdminService_GetRenderedFile_FullMethodName: editors,
	pb.AdminService_SetSecret_FullMethodName:       editors,
	pb.AdminService_DeleteSecret_FullMethodName:    editors,
	// Whoever has a token can read its pool's contents and secrets, on a machine of their own.
	pb.AdminService_CreateToken_FullMethodName: editors,
	pb.AdminService_ListTokens_FullMethodName:  editors,
	pb.AdminService_RevokeToken_FullMethodName: editors,

	pb.AdminService_UnrevokeKeys_FullMethodName:   admins,
	pb.AdminService_Backup_FullMethodName:         admins,
	pb.AdminService_CreateReceiver_FullMethodName: admins,
	pb.AdminService_ListReceivers_FullMethodName:  admins,
	pb.AdminService_TestReceiver_FullMethodName:   admins,
	pb.AdminService_DeleteReceiver_FullMethodName: admins,
	pb.AdminService_CreateUser_FullMethodName:     admins,
	pb.AdminService_ListUsers_FullMethodName:      admins,
	pb.AdminService_EnableUser_FullMethodName:     admins,
	pb.AdminService_RevokeUser_FullMethodName:     admins,

	pb.AdminService_RotateAuthority_FullMethodName:    admins,
	pb.AdminService_GetAuthorityStatus_FullMethodName: admins,
	pb.AdminService_FinishRotation_FullMethodName:     admins,
	pb.AdminService_RenewUser_FullMethodName:          viewers,

	pb.NodeService_Session_FullMethodName: nodes,

	healthpb.Health_Check_FullMethodName: members,
	healthpb.Health_List_FullMethodName:  members,
	healthpb.Health_Watch_FullMethodName: viewers,

	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      viewers,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": viewers,
}

var withArticle = map[pki.Role]string{pki.Viewer: "a viewer", pki.Operator: "an operator", pki.Editor: "an editor", pki.Admin: "an admin"}

// checkRole refuses a caller whose role may not call a method.
func checkRole(caller pki.Identity, method string) error {
	switch may := roles[method]; {
	case caller.Role.AtLeast(may.least), caller.Role == pki.Node && may.nodes:
		return nil
	case caller.Role.AtLeast(pki.Viewer) && may.least != "":
		return status.Errorf(codes.PermissionDenied, "user %s is %s, and %s needs %s",
			caller.Name, withArticle[caller.Role], path.Base(method), withArticle[may.least])
	}
	return status.Errorf(codes.PermissionDenied, "%s %q may not call %s", caller.Role, caller.Name, strings.TrimPrefix(method, "/"))
}

// CheckScope refuses a confined user a method that is about the whole fleet.
func CheckScope(scope access.Scope, method string) error {
	if scope.Confined() && !roles[method].byPool {
		return scope.Refuse("%s is about every pool", path.Base(method))
	}
	return nil
}
