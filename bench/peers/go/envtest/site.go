package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              SiteSpec   `json:"spec"`
	Status            SiteStatus `json:"status,omitzero"`
}

type SiteSpec struct {
	Theme string `json:"theme"`
}

type SiteStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
}

type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Site `json:"items"`
}

func (in *Site) DeepCopyObject() runtime.Object {
	return &Site{in.TypeMeta, *in.ObjectMeta.DeepCopy(), in.Spec, SiteStatus{slices.Clone(in.Status.Conditions)}}
}

func (in *SiteList) DeepCopyObject() runtime.Object {
	out := &SiteList{TypeMeta: in.TypeMeta, ListMeta: *in.ListMeta.DeepCopy()}
	for i := range in.Items {
		out.Items = append(out.Items, *in.Items[i].DeepCopyObject().(*Site))
	}
	return out
}

func newScheme() *runtime.Scheme {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "example.com", Version: "v1"}
	utilruntime.Must(corev1.AddToScheme(scheme))
	scheme.AddKnownTypes(version, &Site{}, &SiteList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme
}

func siteCRDs() []*extensions.CustomResourceDefinition {
	anything := true
	return []*extensions.CustomResourceDefinition{{
		ObjectMeta: metav1.ObjectMeta{Name: "sites.example.com"},
		Spec: extensions.CustomResourceDefinitionSpec{
			Group: "example.com",
			Scope: extensions.NamespaceScoped,
			Names: extensions.CustomResourceDefinitionNames{Kind: "Site", Plural: "sites"},
			Versions: []extensions.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &extensions.CustomResourceValidation{
					OpenAPIV3Schema: &extensions.JSONSchemaProps{Type: "object", XPreserveUnknownFields: &anything},
				},
				Subresources: &extensions.CustomResourceSubresources{Status: &extensions.CustomResourceSubresourceStatus{}},
			}},
		},
	}}
}

type sites struct{ client.Client }

func addSites(manager ctrl.Manager, name string) error {
	r := sites{manager.GetClient()}
	return ctrl.NewControllerManagedBy(manager).Named(name).
		For(&Site{}).
		Owns(&corev1.ConfigMap{}).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(r.using)).
		Complete(reconcile.AsReconciler(r.Client, r))
}

// using names the Sites that have this theme.
func (r sites) using(ctx context.Context, theme client.Object) (requests []ctrl.Request) {
	var all SiteList
	utilruntime.HandleError(r.List(ctx, &all, client.InNamespace(theme.GetNamespace())))
	for _, site := range all.Items {
		if site.Spec.Theme == theme.GetName() {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&site)})
		}
	}
	return requests
}

func (r sites) Reconcile(ctx context.Context, site *Site) (ctrl.Result, error) {
	var theme corev1.ConfigMap
	err := r.Get(ctx, client.ObjectKey{Namespace: site.Namespace, Name: site.Spec.Theme}, &theme)
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "ThemeMissing"}
	if err == nil {
		ready.Status, ready.Reason = metav1.ConditionTrue, "Published"
		page := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name + "-page"}}
		_, err = controllerutil.CreateOrUpdate(ctx, r.Client, page, func() error {
			page.Data = theme.Data
			return controllerutil.SetControllerReference(site, page, r.Scheme())
		})
	}
	if err = client.IgnoreNotFound(err); err == nil && meta.SetStatusCondition(&site.Status.Conditions, ready) {
		err = r.Status().Update(ctx, site)
	}
	return ctrl.Result{}, err
}
