package main

import (
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// converge gives every Owner a ConfigMap and a status.
func converge(manager ctrl.Manager) error {
	var ownerFilter, childFilter []predicate.Predicate
	if *tuned {
		// Not waking for its own writes, the reconciler never acts on a cache that lacks them.
		ownerFilter = append(ownerFilter, predicate.GenerationChangedPredicate{})
		childFilter = append(childFilter, predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return false }})
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&Owner{}, builder.WithPredicates(ownerFilter...)).
		Owns(&corev1.ConfigMap{}, builder.WithPredicates(childFilter...)).
		Complete(reconcile.AsReconciler(manager.GetClient(), &ownerReconciler{Client: manager.GetClient()}))
}

type ownerReconciler struct {
	client.Client
	converged sync.Map
}

func (r *ownerReconciler) Reconcile(ctx context.Context, owner *Owner) (ctrl.Result, error) {
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: owner.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.Client, child, func() error {
		// Fields are replaced, never changed in place: without deep copies they belong to the cache.
		if data := map[string]string{"message": owner.Spec.Message}; !maps.Equal(child.Data, data) {
			child.Data = data
		}
		if metav1.IsControlledBy(child, owner) {
			return nil
		}
		child.OwnerReferences = append([]metav1.OwnerReference(nil), child.OwnerReferences...)
		return controllerutil.SetControllerReference(owner, child, r.Scheme())
	})
	if err != nil {
		return ctrl.Result{}, err
	}
	if status := (OwnerStatus{ConfigMap: child.Name, ObservedGeneration: owner.Generation}); owner.Status != status {
		if err := r.writeStatus(ctx, owner, status); err != nil {
			return ctrl.Result{}, err
		}
	}
	if _, again := r.converged.LoadOrStore(owner.UID, nil); !again {
		countHandled()
	}
	return ctrl.Result{}, nil
}

func (r *ownerReconciler) writeStatus(ctx context.Context, owner *Owner, status OwnerStatus) error {
	if *tuned {
		// The reply is decoded into the object, which must not be the cache's.
		owner = owner.DeepCopyObject().(*Owner)
	}
	owner.Status = status
	return r.Status().Update(ctx, owner)
}
