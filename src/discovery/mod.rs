//! Asks the cluster which kinds it serves, and for the schemas of those that rules use.

mod fetch;
mod listing;
mod schemas;

use std::sync::Arc;

pub use fetch::DiscoveryError;
use listing::{Listed, Listing};
use schemas::Schemas;

use crate::schema::{Catalog, Kind};

pub struct Discovery {
    client: kube::Client,
    listings: [Listing; 2],
    schemas: Schemas,
    last: Catalog,
}

impl Discovery {
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            listings: ["/api", "/apis"].map(Listing::new),
            schemas: Schemas::default(),
            last: Catalog::default(),
        }
    }

    /// Every kind that the cluster serves. Those `wanted`, by kind and perhaps apiVersion, have their schemas, and are
    /// left out until the schema can be had. A kind that has not changed is the same `Arc` as before.
    pub async fn refresh(&mut self, wanted: &[(String, Option<String>)]) -> Result<Catalog, DiscoveryError> {
        for listing in &mut self.listings {
            listing.refresh(&self.client).await?;
        }
        let listed: Vec<&Listed> = self.listings.iter().flat_map(|listing| &listing.kinds).collect();
        let mut served = Catalog::default();
        for listed in &listed {
            served.add_with_short_names(listed.kind.clone(), Vec::new());
        }
        let resolved: Vec<Arc<Kind>> =
            wanted.iter().filter_map(|(kind, api_version)| served.resolve(kind, api_version.as_deref()).ok()).collect();
        let mut wanted = listed.clone();
        wanted.retain(|listed| resolved.contains(&listed.kind));
        self.schemas.refresh(&self.client, &wanted).await?;
        wanted.retain(|listed| self.schemas.get(&listed.kind).is_none());

        let mut catalog = Catalog::default();
        for Listed { kind, short_names, .. } in listed {
            let schema = self.schemas.get(kind);
            // Other versions go too, or one of them would stand in for the one that is awaited.
            if schema.is_none()
                && wanted.iter().any(|awaited| awaited.kind.kind == kind.kind && awaited.kind.group == kind.group)
            {
                continue;
            }
            let kind = Kind { schema: schema.unwrap_or_default(), ..Kind::clone(kind) };
            let unchanged =
                self.last.get(&kind.kind, &kind.api_version()).filter(|earlier| ***earlier == kind).cloned();
            catalog.add_with_short_names(unchanged.unwrap_or_else(|| kind.into()), short_names.clone());
        }
        self.last = catalog.clone();
        Ok(catalog)
    }
}
